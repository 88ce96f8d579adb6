"""Numba's on-disk cache, made safe to lose: if it is full or damaged, kernels compile again."""

import pickle
from contextlib import suppress
from hashlib import sha256
from typing import Any

from numba.core import caching, serialize


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Stores each kernel with a checksum and with what it was compiled for.

    LLVM aborts on damaged machine code. And Numba writes the index before the code, so after a
    failed write, or two at once, the index can name the code of another processor or signature.
    """

    def save(self, key: Any, data: Any) -> None:
        content = serialize.dumps((self._identity(key), data))
        super().save(key, (sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            checksum, content = super().load(key)
            if sha256(content).digest() == checksum:
                identity, data = pickle.loads(content)
                return data if identity == self._identity(key) else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}

    def _identity(self, key: Any) -> Any:
        return self._version, self._source_stamp, key


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """The cache of one function. Raises `RuntimeError` if no folder is writable."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
