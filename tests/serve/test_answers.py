import numpy as np

from ..traffic.test_answers import X, fitted, limited, reviewed, updated  # noqa: F401


def test_the_service_takes_a_limit_for_one_request_and_counts_outcomes(updated, limited, start):  # noqa: F811
    server, wanted = start(updated), limited.decide(embeddings=X[:300])
    found = server.decide("wrong_answers=0.04", embeddings=X[:300]).json()["decisions"]
    assert [row["outcome"] for row in found] == wanted.outcome.tolist()
    assert [row["candidates"] for row in found] == wanted.candidates.tolist()
    for outcome in ("answer", "unsure", "unknown"):
        assert server.metric("outcomes_total", outcome=outcome) == np.sum(wanted.outcome == outcome)
    refused = server.decide("wrong_answers=0.001", embeddings=X[:1])
    assert (refused.status_code, "cannot be met" in refused.text) == (409, True)
    schema = server.http.get("/openapi.json").json()["components"]["schemas"]["Decision"]
    assert set(schema["properties"]["outcome"]["enum"]) == {"answer", "unsure", "unknown"}
