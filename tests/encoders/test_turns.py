import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from cognizance import Recognizer
from cognizance.encoders.hub import open_network
from cognizance.encoders.turns import TURN, FairLock


def until_queued(lock, threads):
    while len(set(lock._queue)) < threads:
        time.sleep(0.001)


def test_the_lock_goes_to_threads_in_the_order_that_they_asked():
    lock, order = FairLock(), []

    def take(name):
        with lock, lock:
            order.append(name)

    with ThreadPoolExecutor(4) as pool:
        with lock:
            for name in range(4):
                pool.submit(take, name)
                until_queued(lock, name + 2)
        take("again")
    assert order == [0, 1, 2, 3, "again"]


@pytest.mark.parametrize("step", ["tokens", "forward"])
@pytest.mark.parametrize("backend", ["torch", "onnx-int8"])
def test_a_short_call_waits_for_one_batch_of_a_long_call(tiny_bert, monkeypatch, step, backend):
    monkeypatch.setenv("COGNIZANCE_THREADS", "1")
    network = open_network("texts", "encoder", str(tiny_bert()), None, backend)
    one = network.input_of("wake me", *network.tokens(["wake me"]))
    waiting = [one] if step == "forward" else ["wake me"]
    calls, short, own = [], [], getattr(network, step)

    def watched(texts):
        calls.append(texts)
        if len(calls) == 1:
            short.append(pool.submit(network.encode, ["wake me"]))
            until_queued(TURN, 2)
        elif waiting not in calls:
            until_queued(TURN, 2)
        return own(texts)

    monkeypatch.setattr(network, step, watched)
    with ThreadPoolExecutor(1) as pool:
        network.encode([f"{at} " + "will it rain " * 150 for at in range(1500)])
        short[0].result()
    assert calls.index(waiting) <= 3 < len(calls) - 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["torch", "onnx-int8"])
def test_a_process_forked_while_another_thread_encodes_can_encode(tiny_bert, queries, backend):
    recognizer = Recognizer(encoder=tiny_bert(), backend=backend)
    threads, started, stop = torch.get_num_threads(), threading.Event(), threading.Event()

    def encode():
        return recognizer.encode(texts=queries[0])["texts"].embeddings

    def keep_busy():
        while not stop.is_set():
            started.set()
            encode()

    torch.set_num_threads(2)  # OpenMP's threads do not survive a fork either
    expected = encode()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        started.wait()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                os._exit(int(abs(encode() - expected).max() > 1e-4))
            finally:
                os._exit(2)
        stop.set()
    torch.set_num_threads(threads)
    assert os.waitpid(child, 0)[1] == 0
