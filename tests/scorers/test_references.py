import numpy as np

from cognizance.data import Dataset
from cognizance.scorers.references import References


def test_left_out_rows_pull_the_kept_point_of_their_own_class_to_its_mean():
    rng = np.random.default_rng(0)
    rows, index = rng.normal(size=(900, 5)), rng.integers(3, size=900)
    training = Dataset({"embeddings": rows}, classes=(0, 1, 2), y=index)
    drawn = References.of(training, lambda batch: batch.embeddings, most=3)
    merged = drawn.absorbing(training, lambda batch: batch.embeddings)
    means = [rows[index == label].mean(0) for label in index[merged.positions]]
    np.testing.assert_allclose(merged.rows, means, atol=1e-6)
    assert sorted(index[merged.positions]) == [0, 1, 2]
