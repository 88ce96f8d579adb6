"""The lock with which threads take turns at the networks, one batch each."""

import os
import threading
from collections import deque


class FairLock:
    """A reentrant lock that goes to the thread that has waited longest.

    A thread that releases a `threading.Lock` and asks again at once usually gets it back.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget the holder and those waiting, as a forked process must."""
        self._changed = threading.Condition()
        self._queue: deque[int] = deque()

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._changed:
            if self._queue and self._queue[0] == thread:
                self._queue.appendleft(thread)
                return
            try:
                self._queue.append(thread)
                self._changed.wait_for(lambda: self._queue[0] == thread)
            except BaseException:  # after Ctrl-C, nobody must wait behind this thread
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._queue.remove(threading.get_ident())
            self._changed.notify_all()


TURN = FairLock()
"""One for the process: tokenizers are not thread-safe, and PyTorch's precision is global."""

if hasattr(os, "register_at_fork"):
    # Forking between batches leaves the child no tokenizer or setting that is half changed.
    os.register_at_fork(
        before=TURN.__enter__, after_in_parent=TURN.__exit__, after_in_child=TURN.reset
    )
