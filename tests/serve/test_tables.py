import pyarrow as pa

from cognizance.serve.arrow_bodies import write_arrow
from cognizance.serve.settings import ARROW


def test_raw_columns_as_records_and_as_arrow(start, table_model, connections):
    server = start(table_model, "--max-rows", 1500)
    table = pa.table(connections(1500, 1, 4)[0])
    records, expected = table.to_pylist(), table_model.decide(table=table).label.tolist()
    as_arrow = {"content": write_arrow(table), "headers": {"Content-Type": ARROW}}
    as_arrow["headers"]["Accept"] = "application/json"
    for request in ({"json": {"table": records}}, as_arrow):
        decisions = server.http.post("/decide", **request).json()["decisions"]
        assert [one["label"] for one in decisions] == expected
        assert "reason" not in decisions[0]

    def post(rows, query=""):
        return server.http.post(f"/decide{query}", json={"table": rows})

    row = records[1]
    assert post([]).json() == {"decisions": []}
    assert post([row], "?explain=true").status_code == 403
    assert post([*records, row]).status_code == 413
    assert "`rate`" in post([{"bytes": 1, "service": "a", "secure": True}]).json()["detail"]
    assert post([row | {"rate": [1]}]).status_code == 422
    refusal = post([row, row | {"rate": "secret"}]).json()["detail"]
    assert "row 1, the column 'rate' holds no number." in refusal
    assert "secret" not in refusal
    assert "007" not in server.http.get("/model").text
    assert "secure" in server.http.get("/openapi.json").text
