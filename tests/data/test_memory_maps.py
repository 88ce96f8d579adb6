import tracemalloc

import numpy as np

from cognizance import Recognizer
from cognizance.data import memory_maps


def test_fit_drops_the_unknown_rows_of_a_memory_map_without_a_copy_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(memory_maps, "_MOST_BYTES", 1 << 22)
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((40_000, 384), np.float32), np.arange(40_000) % 3 - 1
    np.save(tmp_path / "rows.npy", rows)
    mapped, head = np.load(tmp_path / "rows.npy", mmap_mode="r"), (rows[:2], None)

    def familiarity(rows, labels):
        recognizer = Recognizer("fdbd")
        return recognizer.fit(embeddings=rows, labels=labels, head=head).familiarity(
            embeddings=mapped[:50]
        )

    expected = familiarity(rows[labels >= 0], labels[labels >= 0])
    tracemalloc.start()
    found = familiarity(mapped, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found, expected)
    assert peak < rows[labels >= 0].nbytes
