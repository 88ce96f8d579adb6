import numpy as np
import pytest

from cognizance import CognizanceError, Recognizer, discover
from cognizance.traffic import discover as discovering


@pytest.mark.parametrize("new", [[5], [5, 6]])
def test_each_new_class_is_one_group(recognizer, blobs, new):
    sizes = [80, 40][: len(new)]
    parts = [blobs.rows(n, [blob]) for n, blob in zip(sizes, new, strict=True)]
    rows, truth = np.concatenate([blobs.rows(800), *parts]), np.repeat([0, *new], [800, *sizes])
    found = discover(recognizer, embeddings=rows, ids=[f"r{at}" for at in range(len(rows))])
    assert len(found) == len(new)
    for group, size, blob in zip(found, sizes, new, strict=True):
        assert np.sum(truth[group.rows] == blob) >= 0.95 * max(size, 0.85 * group.size)
        assert group.examples == [f"r{at}" for at in group.rows[:5]]
        offsets = np.linalg.norm(rows[group.rows] - blobs.means[blob], axis=1)
        assert offsets[:10].mean() < offsets[-10:].mean()


@pytest.mark.parametrize("frequencies", [None, [0.85, 0.05, 0.05, 0.05]])
def test_false_rejections_are_no_class(recognizer, blobs, frequencies):
    found = discover(recognizer, embeddings=blobs.rows(10_000, p=frequencies))
    assert (found.groups, found.rejected > 200) == ([], True)
    assert "no candidate class" in repr(found)


def test_scattered_unknowns_are_no_class(recognizer, blobs):
    noise = 100 * np.r_[np.eye(8), -np.eye(8)]
    assert not discover(recognizer, embeddings=np.r_[blobs.rows(300), noise])


def test_rejected_rows_alone_and_no_rows(recognizer, blobs):
    assert [group.size for group in discover(recognizer, embeddings=blobs.rows(30, [5]))] == [30]
    assert discover(recognizer, embeddings=np.zeros((0, 8))).summary.startswith("0 of 0 rows")


def test_rows_beyond_the_sample_join_their_group(recognizer, blobs, monkeypatch):
    monkeypatch.setattr(discovering, "CLUSTERED", 50)
    assert discover(recognizer, embeddings=blobs.rows(2000, [5]))[0].size > 1950


def test_a_group_that_was_taught_is_gone(recognizer, blobs):
    traffic = blobs.traffic(600, 0.1, [5])
    (group,) = discover(recognizer, embeddings=traffic)
    recognizer.add_class("new", embeddings=traffic[group.rows])
    assert not discover(recognizer, embeddings=blobs.traffic(600, 0.1, [5]))


def test_bad_settings_are_refused(recognizer, blobs):
    with pytest.raises(CognizanceError, match="min_size"):
        discover(recognizer, embeddings=blobs.rows(5), min_size=0)


def test_weaker_groups_are_shown_but_not_looped_over(recognizer, blobs):
    found = discover(recognizer, embeddings=np.r_[blobs.rows(10_000), blobs.rows(6, [5])])
    small = next(group for group in found.tentative if group.rows.min() >= 10_000)
    assert (list(found), small.size, small.evidence) == ([], 6, "weak")
    assert "weak evidence" in repr(found)
    doubts = [group["q_value"] for group in found.to_dict()["tentative"]]
    assert doubts == sorted(doubts)


def test_a_cross_validated_recognizer_of_few_rows_finds_a_class(blobs):
    rows, labels = blobs.labelled(60)
    few = Recognizer().fit_calibrate(embeddings=rows, labels=labels)
    (group,) = discover(few, embeddings=np.r_[blobs.rows(100), blobs.rows(30, [5])])
    assert (group.evidence, np.sum(group.rows >= 100)) == ("strong", 30)
    assert group.size <= 32


def test_groups_follow_renamed_and_removed_classes(recognizer, blobs):
    recognizer.remove_class(0).rename_class(3, "three")
    near = blobs.rows(60, [3]) + 9 * np.eye(8)[7]
    (group,) = discover(recognizer, embeddings=np.r_[blobs.rows(300, [1, 2, 3]), near])
    assert group.mistaken_for == "three"
