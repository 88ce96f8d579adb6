"""Batch scoring: ten million rows through killed processes, and two workers against one."""

import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import LocalCluster

from benchmarks.harness import open_set, options, write_page
from cognizance import Recognizer

COMMAND = Path(sys.executable).with_name("cognizance")


def write_rows(path, rows, first_id, group_rows):
    embedding = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    columns = {"id": np.arange(len(rows)) + first_id, "embedding": embedding}
    pq.write_table(pa.table(columns), path, row_group_size=group_rows, use_dictionary=False)


def narrow_world(folder, n_rows):
    """Ten normal classes in eight columns, in four files. A tenth of the rows are of no class."""
    random = np.random.default_rng(0)
    centres = 3 * random.normal(size=(11, 8))

    def draw(n, classes):
        labels = random.integers(classes, size=n)
        return (centres[labels] + random.normal(size=(n, 8))).astype(np.float32), labels

    train, labels = draw(1000, 10)
    recognizer = Recognizer().fit(embeddings=train, labels=labels)
    recognizer.calibrate(embeddings=draw(2000, 10)[0]).save(folder / "model.cog")
    (folder / "in").mkdir()
    for at in range(4):
        rows = draw(n_rows // 4, 11)[0]
        write_rows(folder / "in" / f"{at}.parquet", rows, at * len(rows), 125_000)


def clinc_world(folder, data, n_rows):
    """The test rows of clinc150, repeated over twenty files."""
    recognizer = Recognizer(classes=data["classes"])
    recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
    recognizer.calibrate(embeddings=data["cal"][0]).save(folder / "model.cog")
    rows = np.resize(data["test"][0], (n_rows // 20, data["test"][0].shape[1]))
    (folder / "in").mkdir()
    for at in range(20):
        write_rows(folder / "in" / f"{at:02}.parquet", rows, at * len(rows), 5000)


@contextmanager
def started(folder, output, *more):
    command = [COMMAND, "decide", folder / "model.cog", folder / "in", "-o", folder / output, *more]
    environment = os.environ | {"COGNIZANCE_THREADS": "1"}
    with psutil.Popen(command, env=environment) as process:
        yield process


def timed(folder, output, *more):
    start = time.perf_counter()
    with started(folder, output, *more) as process:
        assert process.wait() == 0
    return time.perf_counter() - start


def await_middle(process, output):
    """Wait until one file of the four is finished, and the next is under way."""
    while not (list(output.glob("*.parquet")) and list(output.glob(".cognizance/work/*-*"))):
        assert process.poll() is None
        time.sleep(0.01)


def with_killed_worker(folder, output, victim, *more):
    with started(folder, output, *more) as process:
        await_middle(process, folder / output)
        victim(process).kill()
        assert process.wait() == 0


def with_killed_client(folder, output, *more):
    with started(folder, output, *more) as process:
        await_middle(process, folder / output)
        process.kill()
    assert len(list((folder / output).glob("*.parquet"))) < 4
    timed(folder, output, *more)


def compared(folder, output, n_rows):
    """Rows missing or repeated, whether order and verdicts are a single process's, and the gap."""
    found, expected = (pq.read_table(folder / name) for name in (output, "single"))
    times = np.bincount(found["id"].to_numpy(), minlength=n_rows)
    verdicts = ["id", "known", "label", "best_guess"]
    same = found.select(verdicts).equals(expected.select(verdicts))
    gap = np.abs(found["familiarity"].to_numpy() - expected["familiarity"].to_numpy()).max()
    return (times != 1).sum(), same, gap


def failures(folder, n_rows):
    narrow_world(folder, n_rows)
    timed(folder, "single")
    with_killed_worker(folder, "a", lambda process: process.children()[-1], "--workers", "2")
    with_killed_client(folder, "b", "--workers", "2")
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        dask = "--scheduler", cluster.scheduler_address
        with_killed_worker(folder, "c", lambda _: psutil.Process(cluster.workers[0].pid), *dask)
        with_killed_client(folder, "d", *dask)
    return [compared(folder, output, n_rows) for output in "abcd"]


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="in the runs with failures")
    parser.add_argument("--clinc-rows", type=int, default=1_000_000, help="in the timed runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        clinc_world(Path(name), open_set(arguments.data / "clinc150.npz"), arguments.clinc_rows)
        times = [timed(Path(name), f"out{count}", "--workers", count) for count in "12"]
    with tempfile.TemporaryDirectory() as name:
        lost, same, gaps = zip(*failures(Path(name), arguments.rows), strict=True)

    one, two = (arguments.clinc_rows / each for each in times)
    write_page(
        "batch",
        "Batch scoring",
        f"On {arguments.clinc_rows:,} rows of clinc150 in twenty Parquet files, `cognizance "
        f"decide` does {one:,.0f} rows a second with one worker and {two:,.0f} with two, start-up "
        "included. Each worker has one thread. By extrapolation, a billion rows would take "
        f"{2e9 / two / 3600:.0f} core-hours.",
        f"In four runs over {arguments.rows:,} synthetic rows, with `--workers` and with Dask, a "
        f"worker is killed, or the client is killed and rerun. In all, {sum(lost)} rows are "
        f"missing or repeated, {sum(same)} runs have the order and verdicts of a single process, "
        f"and scores differ by at most {max(gaps):.1g}.",
        packages=("pyarrow", "distributed"),
    )


if __name__ == "__main__":
    main()
