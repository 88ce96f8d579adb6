import numpy as np
import pytest
from onnx import numpy_helper
from safetensors.numpy import load_file, save_file

from cognizance import CognizanceError, Recognizer, load


def embeddings(texts, **settings):
    return Recognizer(**settings).encode(texts=texts)["texts"].embeddings


def test_the_default_is_close_to_float32(queries):
    texts = [*queries[0][:60], " ".join(queries[0])]
    cosines = (embeddings(texts) * embeddings(texts, backend="onnx")).sum(1)
    assert 0.995 < cosines.mean() < 0.9999
    assert cosines.min() > 0.98


@pytest.mark.parametrize("threads", ["1", "3"])
def test_an_embedding_does_not_depend_on_its_batch(queries, monkeypatch, threads):
    monkeypatch.setenv("COGNIZANCE_THREADS", threads)
    recognizer = Recognizer().fit(texts=queries[0][:40], labels=queries[1][:40])
    singly = [recognizer.encode(texts=text)["texts"].embeddings[0] for text in queries[0]]
    assert embeddings(queries[0]) == pytest.approx(np.array(singly), abs=2e-7)


def test_no_two_products_can_overflow_16_bits():
    graph = Recognizer().encode(texts="hello")["texts"].raw.encoder.graph().graph
    weights = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    used = [weights[node.input[1]] for node in graph.node if "Integer" in node.op_type]
    assert len(used) == 6 * 4
    assert 2 * 255 * max(int(np.abs(each).max()) for each in used) < 2**15


def test_a_change_that_is_smaller_than_the_rounding_is_refused(queries, tiny_bert, tmp_path):
    folder = tiny_bert()
    Recognizer(encoder=folder).fit(texts=queries[0], labels=queries[1]).save(tmp_path / "m.cog")
    before = Recognizer(encoder=folder).encode(texts="wake me")
    weights = load_file(folder / "model.safetensors")
    weights["bert.encoder.layer.0.output.dense.bias"] += np.linspace(0, 1e-2, 16, dtype="f4")
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(CognizanceError, match="has changed since"):
        load(tmp_path / "m.cog").encode(texts="wake me")
    with pytest.raises(CognizanceError, match="another model"):
        Recognizer(encoder=folder).fit(texts=queries[0], labels=queries[1]).encode(**before)


def test_rows_from_another_backend_are_refused(queries, tiny_bert):
    rounded = Recognizer(encoder=(folder := tiny_bert())).fit(texts=queries[0], labels=queries[1])
    with pytest.raises(CognizanceError, match="another model"):
        rounded.encode(**Recognizer(encoder=folder, backend="onnx").encode(texts="wake me"))
