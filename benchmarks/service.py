"""The HTTP service on clinc150: against FastAPI around pytorch-ood, in bulk, and overloaded."""

import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import uvloop

from benchmarks.harness import duration, open_set, options, seconds, table, write_page
from cognizance import Recognizer
from cognizance.serve.arrow_bodies import write_arrow
from cognizance.serve.settings import ARROW, JSON

HOST = "127.0.0.1"
CONNECTIONS = 2000
TOOLS = Path(sys.executable).parent
ONE_THREAD = dict.fromkeys(("COGNIZANCE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  wrk.headers["Content-Type"] = "application/json"
  for body in io.lines(args[1]) do
    table.insert(requests, wrk.format("POST", "/decide", nil, body))
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local errors = 0
  for _, count in pairs(summary.errors) do errors = errors + count end
  print("result", summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e6,
    latency:percentile(99) / 1e6, errors)
end
"""


def post(port, body, kind=JSON):
    line = HTTPConnection(HOST, port, timeout=120)
    line.request("POST", "/decide", body, {"Content-Type": kind})
    response = line.getresponse()
    assert response.status == 200, response.read()
    return response.read()


@contextmanager
def running(command, ready, count=1, **environment):
    """Run a server on a free port, and wait until its log has said `ready` `count` times."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [*map(str, command), "--host", HOST, "--port", str(port)]
    environment = os.environ | ONE_THREAD | {"COGNIZANCE_TOKEN": ""} | environment
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            while count:
                line = process.stderr.readline()
                assert line, "the server did not start"
                count -= ready in line
            yield port, psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


def ours(model, workers):
    return running([TOOLS / "cognizance", "serve", model, "--workers", workers], "Serving")


def peer(data, workers):
    command = [TOOLS / "uvicorn", "benchmarks.service_peer:app", "--no-access-log"]
    return running([*command, "--workers", workers], "startup complete", workers, PEER_DATA=data)


def closed_loop(port, folder, connections, span):
    """Requests a second, median and 99th percentile, with this many callers that each wait."""
    for length in (1, span):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{length}s", "--timeout", "30s", "-s"]
        command += [folder / "load.lua", f"http://{HOST}:{port}", "--", folder / "bodies"]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    *figures, errors = map(float, re.search(r"result(.*)", printed)[1].split())
    assert not errors, printed
    return figures


class Caller(asyncio.Protocol):
    """One connection of the overload, which holds each answer to the verdict from Python."""

    def __init__(self, idle, tally, waits):
        self.idle, self.tally, self.waits, self.received = idle, tally, waits, b""

    def connection_made(self, transport):
        self.transport = transport
        self.idle.append(self)

    def connection_lost(self, error):
        self.tally["lost"] += 1

    def ask(self, request, verdict):
        self.verdict, self.start = verdict, time.perf_counter()
        self.tally["sent"] += 1
        self.transport.write(request)

    def data_received(self, data):
        self.received += data
        head, blank, body = self.received.partition(b"\r\n\r\n")
        if not blank or len(body) < int(re.search(rb"content-length: (\d+)", head)[1]):
            return
        status, self.received = int(head[9:12]), b""
        self.tally[status] += 1
        self.waits.setdefault(status, []).append(time.perf_counter() - self.start)
        if status == 200:
            found = json.loads(body)["decisions"][0]
            self.tally["wrong"] += (found["known"], found["label"]) != self.verdict
        self.idle.append(self)


async def overload(port, process, bodies, verdicts, rate, span):
    """Send at a fixed rate, whether or not the answers keep up."""
    head = b"POST /decide HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    requests = [head + b"Content-Length: %d\r\n\r\n" % len(body) + body for body in bodies]
    idle, tally, waits, memory = deque(), Counter(), {}, []
    for _ in range(CONNECTIONS):
        await asyncio.get_running_loop().create_connection(
            lambda: Caller(idle, tally, waits), HOST, port
        )
    family, start = [process, *process.children()], time.perf_counter()
    while (elapsed := time.perf_counter() - start) < span:
        while idle and tally["sent"] < rate * elapsed:
            at = tally["sent"] % len(requests)
            idle.popleft().ask(requests[at], verdicts[at])
        if elapsed >= len(memory):
            memory.append(sum(each.memory_info().rss for each in family) / 2**20)
        await asyncio.sleep(0.002)
    with suppress(TimeoutError):
        async with asyncio.timeout(30):
            while len(idle) < CONNECTIONS:
                await asyncio.sleep(0.05)
    return tally.copy(), waits, memory


def overload_text(tally, waits, memory, span):
    answered, refused = (
        duration(np.quantile(waits.get(status, [0]), 0.99)) for status in (200, 503)
    )
    return (
        f"One worker gets twice its sustainable load for {span} s, over {CONNECTIONS:,} "
        f"connections. It answers {tally[200]:,} requests and refuses {tally[503]:,} with 503, "
        f"99% of them within {answered} and {refused}; {tally['sent'] - tally[200] - tally[503]} "
        f"end otherwise, and {tally['wrong']} verdicts differ from Python's. Memory goes from "
        f"{memory[span // 6]:.0f} MiB after {span // 6} s to {memory[span - 1]:.0f} MiB."
    )


def schemathesis(port, folder):
    command = [TOOLS / "schemathesis", "run", f"http://{HOST}:{port}/openapi.json"]
    command += ["--checks", "all", "--max-examples", "50", "--seed", "0"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    cases = re.search(r"(\d+) generated", result.stdout)[1]
    return f"{'no failure' if result.returncode == 0 else 'FAILURES'} in {cases} cases"


def main():
    parser = options(__doc__)
    parser.add_argument("--seconds", type=int, default=4, help="of each load with wrk")
    parser.add_argument("--overload", type=int, default=60, help="seconds of overload")
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * CONNECTIONS,) * 2)
    path = arguments.data / "clinc150.npz"
    data = open_set(path)
    recognizer = Recognizer(classes=data["classes"])
    recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
    recognizer.calibrate(embeddings=data["cal"][0])
    rows = np.random.default_rng(0).permutation(data["test"][0])[:1000]
    decisions = recognizer.decide(embeddings=rows)
    verdicts = list(zip(decisions.known.tolist(), decisions.label.tolist(), strict=True))
    bodies = [json.dumps({"embeddings": [row]}).encode() for row in rows.tolist()]
    bulk_json = json.dumps({"embeddings": rows.tolist()}).encode()
    bulk_arrow = write_arrow(pa.table({"embedding": list(rows)}))

    with tempfile.TemporaryDirectory() as name:
        folder, loads, bulk = Path(name), {}, {}
        recognizer.save(model := folder / "model.cog")
        (folder / "bodies").write_bytes(b"\n".join(bodies))
        (folder / "load.lua").write_text(WRK_SCRIPT)
        for workers, callers in ((1, (1, 32)), (2, (32,))):
            for who, server in (("peer", peer(str(path), workers)), ("ours", ours(model, workers))):
                with server as (port, process):
                    for count in callers:
                        figures = closed_loop(port, folder, count, arguments.seconds)
                        loads.setdefault((workers, count), {})[who] = figures
                    if workers == 1:
                        bulk[who, JSON] = seconds(lambda: post(port, bulk_json))
                    if (who, workers) == ("ours", 1):
                        bulk[who, ARROW] = seconds(lambda: post(port, bulk_arrow, ARROW))
                        sustained, span = loads[1, 32][who][0], arguments.overload
                        soak = overload(port, process, bodies, verdicts, 2 * sustained, span)
                        overloaded = overload_text(*uvloop.run(soak), span)
                    elif who == "ours":
                        fuzzed = schemathesis(port, folder)

    one_row = [
        [
            *key,
            f"{found['ours'][0]:,.0f} ({found['peer'][0]:,.0f})",
            f"{duration(found['ours'][2])} ({duration(found['peer'][2])})",
        ]
        for key, found in loads.items()
    ]
    write_page(
        "service",
        "The HTTP service",
        "`wrk` sends one embedding of clinc150 a request, and shares the server's cores. Each "
        "worker has one thread. In brackets is FastAPI around pytorch-ood's 1-neighbour detector.",
        table(["Workers", "Callers", "Requests a second", "99th percentile"], one_row),
        f"A request of 1,000 rows takes {duration(bulk['ours', JSON])} as JSON and "
        f"{duration(bulk['ours', ARROW])} as Arrow; the peer takes {duration(bulk['peer', JSON])}. "
        f"Schemathesis finds {fuzzed}.",
        "## Overload",
        overloaded,
        packages=("fastapi", "uvicorn", "pytorch-ood", "schemathesis"),
    )


if __name__ == "__main__":
    main()
