import http.client
import json
import re
import signal
import stat
import subprocess
import sys
import webbrowser
from pathlib import Path
from queue import Queue
from urllib.request import url2pathname

import pytest

MARK = {"edition": 1, "first": 0, "review": "known", "label": "card", "without": []}


def ask(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


@pytest.fixture
def server(cli, serve):
    cli("review m.cog traffic.csv -o r.csv --no-page")
    return serve()


def test_the_page_holds_no_data_and_allows_no_other_script(server):
    status, page, headers = ask(server.port, "/")
    assert (status, server.server_address[0]) == (200, "127.0.0.1")
    assert not any(secret in page for secret in (server.token, "loan", "r.csv"))
    policy = headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    assert ask(server.port, "/r.csv")[0] == 404
    assert ask(server.port, "/", Host="site.example")[0] == 403


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (401, MARK, {"Authorization": ""}),
        (401, MARK, {"Authorization": "Bearer wrong"}),
        (403, MARK, {"Host": "site.example"}),
        (403, MARK, {"Origin": "http://site.example"}),
        (403, MARK, {"Origin": "http://127.0.0.1:1"}),
        (403, MARK, {"Origin": "null"}),
        (413, "", {"Content-Length": "99999999"}),
        (411, "", {"Content-Length": "-1"}),
        (400, "[" * 5000, {}),
        (400, MARK | {"first": "0"}, {}),
        (400, MARK | {"without": [[]]}, {}),
        (409, MARK | {"first": -1}, {}),
        (409, MARK | {"review": "=1"}, {}),
        (409, MARK | {"label": "\ud800"}, {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refused_call_reads_and_changes_nothing(server, status, body, headers):
    before, token = Path("r.csv").read_bytes(), {"Authorization": f"Bearer {server.token}"}
    answer = ask(server.port, "/mark", body, **token | headers)
    assert (answer[0], list(json.loads(answer[1]))) == (status, ["detail"])
    assert Path("r.csv").read_bytes() == before
    assert ask(server.port, "/mark", MARK, **token)[0] == 200


def test_the_token_is_not_on_the_browsers_command_line(server, monkeypatch):
    opened = Queue()
    monkeypatch.setattr(webbrowser, "open", opened.put)
    with server.in_browser():
        address = opened.get(timeout=30)
        path = Path(url2pathname(address.removeprefix("file://")))
        assert (server.token in address, server.address in path.read_text()) == (False, True)
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert not path.exists()


def test_a_killed_command_loses_no_label(cli, server):
    line = "review m.cog traffic.csv -o own.csv"
    command = [sys.executable, "-m", "cognizance", *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = next(filter(None, (re.search(r":(\d+)/#(\S+)", s) for s in process.stderr)))
            assert ask(int(found[1]), "/mark", MARK, Authorization=f"Bearer {found[2]}")[0] == 200
            assert "Another run" in cli(f"{line} --no-page")[2]
        finally:
            process.send_signal(signal.SIGKILL)
    assert cli(f"{line} --no-page")[1].startswith("Reviewed 1 of 200 rows: 1 known")
    assert "Cannot listen" in cli(f"{line} --port {server.port}")[2]
