import csv
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cognizance import load
from cognizance.batch import ArrowDecider


def write(name, columns):
    table = pa.table(columns)
    if name.endswith(".parquet"):
        return pq.write_table(table, name)
    if name.endswith(".jsonl"):
        rows = ({k: v for k, v in row.items() if v is not None} for row in table.to_pylist())
        return Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    rows = [list(row.values()) for row in table.to_pylist()]
    if german := "german" in name:
        rows = [[str(c).replace(".", ",") if isinstance(c, float) else c for c in r] for r in rows]
    with Path(name).open("w", newline="") as file:
        return csv.writer(file, delimiter=";" if german else ",").writerows([list(columns), *rows])


@pytest.mark.parametrize("name", ["rows.csv", "german.csv", "rows.jsonl", "rows.parquet"])
def test_every_format_gives_the_model_and_verdicts_of_python(cli, table_model, connections, name):
    (columns, labels), (new, _) = connections(300), connections(100, 1, 4)
    write(name, columns | {"ticket": [f"t{at}" for at in range(300)], "label": labels})
    fitted = cli("fit", name, "--table", "-o", "m.cog")
    assert fitted.status == 0, fitted.err
    assert "'ticket' looks like an id" in " ".join(fitted.err.split())
    write(name, new)
    assert cli("decide", "m.cog", name, "--explain", "-o", "out.parquet").status == 0
    found, expected = pq.read_table("out.parquet"), table_model.decide(table=new, explain=True)
    assert found["label"].to_pylist() == expected.label.tolist()
    assert found["familiarity"].to_numpy() == pytest.approx(expected.familiarity)
    assert found["reason"].to_pylist() == expected.explanations.reason.tolist()


def test_bad_rows_are_kept_and_never_known(cli, table_model):
    table_model.save("m.cog")
    lines = [
        "Bytes,rate,service,secure",
        "55,0,http,0",
        "55,fast,http,0",
        "55,0,http",
        "55,,http,0",
    ]
    Path("rows.csv").write_text("\n".join(lines))
    assert cli("decide", "m.cog", "rows.csv", "-o", "out.parquet").status != 0
    found = pq.read_table("out.parquet").to_pydict()
    assert found["known"] == [True, False, False, True]
    assert found["problem"][1] == "the column 'rate' holds no number: 'fast'"


def test_columns_are_chosen_and_labels_are_not_guessed(cli, connections):
    columns, labels = connections(120)
    write("rows.csv", columns | {"kind": labels})
    assert "--label-column" in cli("fit", "rows.csv", "--table", "-o", "m.cog").err
    options = [
        "--label-column",
        "kind",
        "--ignore-columns",
        "sec*",
        "--category-columns",
        "bytes",
        "--json",
    ]
    facts = json.loads(cli("fit", "rows.csv", "--table", "-o", "m.cog", *options).out)
    assert facts["table_columns"] == {"bytes": "category", "rate": "number", "service": "category"}


def test_the_other_commands_take_raw_columns(cli, table_model, connections):
    table_model.save("m.cog")
    columns, labels = connections(400, 1, 4)
    Path("in").mkdir()
    write("in/rows.csv", columns | {"label": labels})
    for command in (
        "evaluate m.cog in/rows.csv --compare",
        "discover m.cog in/rows.csv",
        "adapt m.cog in/rows.csv -o adapted.cog --same-source",
        "add-class m.cog attack in/rows.csv -o added.cog",
        "decide m.cog in -o out --workers 1",
        "inspect m.cog",
    ):
        result = cli(*command.split())
        assert result.status == 0, (command, result.err)
    expected = table_model.decide(table=columns).label.tolist()
    decided = Path("out/rows.csv").read_text().splitlines()
    assert [row["label"] or None for row in csv.DictReader(decided)] == expected
    decider, table = ArrowDecider(table_model, explain=True), pa.table(columns)
    assert decider(table)["label"].to_pylist() == expected
    assert decider.schema(table.schema) == decider(table).schema


def test_a_key_on_a_few_lines_is_a_column_too(cli, connections):
    columns, labels = connections(600)
    errors = ["reset" if at in (7, 8, 307, 308) else None for at in range(600)]
    write("rows.jsonl", columns | {"error": errors, "label": labels})
    assert cli("fit", "rows.jsonl", "--table", "-o", "m.cog").status == 0
    assert load("m.cog").describe()["table_columns"]["error"] == "category"
