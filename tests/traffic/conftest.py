import copy

import numpy as np
import pytest

from cognizance import Recognizer
from cognizance.cli import run


class Blobs:
    """Normal classes: 0 to 3 are known, 4 lies close to 0, and 5 and 6 lie far off."""

    means = 4.0 * np.eye(8)[[0, 1, 2, 3, 0, 5, 6]]
    means[4, 4], means[5:] = 3.5, 2 * means[5:]

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def labelled(self, n, classes=4, p=None):
        labels = self.rng.choice(classes, n, p=p)
        return self.means[labels] + self.rng.normal(size=(n, 8)), labels

    def rows(self, n, classes=4, p=None):
        return self.labelled(n, classes, p)[0]

    def traffic(self, n=600, share=0.25, unknown=(4,)):
        n_unknown = round(n * share)
        return np.r_[self.rows(n - n_unknown), self.rows(n_unknown, unknown)]

    def true_seen_probability(self, rows, share=0.25):
        densities = np.exp(-((rows[:, None] - self.means[:5]) ** 2).sum(2) / 2)
        joint = densities * np.r_[np.full(4, (1 - share) / 4), share]
        return 1 - joint[:, 4] / joint.sum(1)


@pytest.fixture
def blobs():
    return Blobs(1)


@pytest.fixture(scope="session")
def training():
    return Blobs(10).labelled(240)


@pytest.fixture(scope="session")
def calibration():
    return Blobs(11).labelled(600)


@pytest.fixture(scope="session")
def _calibrated(training, calibration):
    recognizer = Recognizer().fit(embeddings=training[0], labels=training[1])
    return recognizer.calibrate(embeddings=calibration[0], labels=calibration[1])


@pytest.fixture(scope="session")
def _adapted(_calibrated):
    return copy.copy(_calibrated).adapt(embeddings=Blobs(12).traffic(1000), same_source=True)


@pytest.fixture
def recognizer(_calibrated):
    return copy.copy(_calibrated)


@pytest.fixture
def adapted(_adapted):
    return copy.copy(_adapted)


class Kind:
    """One way to make a recognizer of the four known blobs, and to pass rows to it."""

    head = 0.5 * Blobs.means[:4], np.zeros(4)

    def __init__(self, name):
        self.name, blobs = name, Blobs(20)
        (rows, y), (held, held_y) = blobs.labelled(240), blobs.labelled(400)
        recognizer = Recognizer("neighbors" if name == "named scorer" else "auto")
        if name == "ample":
            rows, y = blobs.labelled(3300)
        if name in ("few rows", "named scorer", "own, unseen"):
            recognizer.fit_calibrate(**self.data(rows), labels=y, unseen=True)
        else:
            if name != "logits alone":
                head = self.head if name == "own head" else None
                recognizer.fit(**self.data(rows), labels=y, head=head)
            recognizer.calibrate(**self.data(held), labels=held_y)
        self.recognizer, self.training = recognizer, (np.r_[rows, held], np.r_[y, held_y])

    @property
    def is_own(self):
        return self.name in ("own head", "own, unseen", "logits alone")

    def data(self, rows):
        if self.name == "logits alone":
            return {"logits": 2 * rows}  # of eight classes, so that every blob has a place
        logits = {"logits": rows @ self.head[0].T} if self.name == "own, unseen" else {}
        return {"embeddings": rows} | logits


KINDS = "few rows", "held out", "ample", "named scorer", "own head", "own, unseen", "logits alone"


@pytest.fixture(scope="session", params=KINDS)
def _kind(request):
    return Kind(request.param)


@pytest.fixture
def kind(_kind):
    kind = copy.copy(_kind)
    kind.recognizer = copy.copy(kind.recognizer)
    return kind


@pytest.fixture
def cli(recognizer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recognizer.save("model.cog")

    def call(line):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run(line.split())
        return stop.value.code or 0, *capsys.readouterr()

    return call
