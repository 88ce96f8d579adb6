import pickle

import pyarrow as pa
import pytest

from cognizance import CognizanceError, Recognizer
from cognizance.batch import ArrowDecider


def test_a_pickled_decider_takes_tables_batches_and_iterators(world):
    table, rows = world.table(50)
    decider = pickle.loads(pickle.dumps(ArrowDecider(world.recognizer)))
    expected = world.recognizer.decide(embeddings=rows).label.tolist()
    streamed = pa.Table.from_batches(decider(iter(table.to_batches(7))))
    for found in (decider(table), decider(table.to_batches()[0]), streamed):
        assert found["label"].to_pylist() == expected
        assert found["id"].equals(table["id"])
        assert found.schema == decider.schema(table.schema)


def test_the_schema_holds_when_no_row_is_known(world):
    table = world.table(1)[0]
    decider = ArrowDecider(world.recognizer)
    assert decider(table)["label"].to_pylist() == [None]
    assert decider(table).schema == decider.schema(table.schema)


def test_a_recognizer_without_a_cutoff_is_refused_before_it_is_shipped():
    with pytest.raises(CognizanceError, match="calibrate"):
        ArrowDecider(Recognizer())


def test_a_frame_or_a_dictionary_is_refused_at_once(world):
    table = world.table(2)[0]
    for rows in (table.to_pandas(), table.to_pydict()):
        with pytest.raises(CognizanceError, match="takes Arrow"):
            ArrowDecider(world.recognizer)(rows)


def test_explanations_are_plain_lists_as_spark_needs(world):
    table, rows = world.table(20)
    decider = ArrowDecider(world.recognizer, explain=True)
    found = decider(table)
    assert found.schema == decider.schema(table.schema)
    assert found["nearest_distance"].type == pa.list_(pa.float64())
    assert not any(map(pa.types.is_fixed_size_list, found.schema.types))
    expected = world.recognizer.explain(embeddings=rows).nearest_id.tolist()
    assert found["nearest_id"].to_pylist() == expected
