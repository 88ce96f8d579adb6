"""One run of the paper's experiment: train on the seen classes, then read the output both ways."""

import warnings
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from cognizance.arrays import Index, Matrix
from cognizance.errors import CognizanceError
from cognizance.lab import checks, published
from cognizance.lab.expectation import Errors, summarise
from cognizance.lab.world import World

if TYPE_CHECKING:
    from cognizance.api import Recognizer

EPOCHS = 40
CALIBRATION_ROWS = 1000


def paper_network() -> Any:
    """The paper's untrained network: 16 ReLU units, Adam's defaults, 40 epochs.

    The paper states no batch size; 32 reproduces it. scikit-learn's weight decay and its early
    stop on a flat loss are switched off, since the paper has neither.
    """
    return MLPClassifier((16,), alpha=0, batch_size=32, max_iter=EPOCHS, n_iter_no_change=EPOCHS)


@dataclass(frozen=True, eq=False)
class Run:
    """A trained classifier, and the rows (points, classes) that it was trained and tested on."""

    world: World
    seed: int
    classifier: Any
    train: tuple[Matrix, Index]
    test: tuple[Matrix, Index]

    def softmax(self, x: ArrayLike) -> Matrix:
        """The classifier's output, with a column for each class in `world.seen`."""
        rows, _ = checks.points(x, self.world.dimensions)
        output = checks.numbers(self.classifier.predict_proba(rows), "predict_proba")
        classes = np.asarray(getattr(self.classifier, "classes_", self.world.seen))
        if output.shape != (len(rows), len(classes)) or not np.isin(classes, self.world.seen).all():
            raise CognizanceError(
                "predict_proba must give a row a point and a column for each of the seen classes "
                f"{self.world.seen.tolist()}. For {len(rows)} points it gave shape {output.shape}, "
                f"with classes {classes.tolist()}."
            )
        # A rare class may be missing from the training rows, and so from the output.
        full = np.zeros((len(rows), len(self.world.seen)))
        full[:, np.searchsorted(self.world.seen, classes)] = output
        return full

    @cached_property
    def squared_errors(self) -> dict[str, Matrix]:
        """For "convention" and "latent", the squared errors of each test row and seen class."""
        x, seen = self.test[0], self.world.seen
        truths = {"convention": self.world.posterior(x), "latent": self.world.latent_posterior(x)}
        output = self.softmax(x)
        return {reading: (output - truth[:, seen]) ** 2 for reading, truth in truths.items()}

    @property
    def convention(self) -> Errors:
        """The error of reading the output as p(y | x)."""
        return summarise(self.squared_errors["convention"])

    @property
    def latent(self) -> Errors:
        """The error of reading the output as p(y | x, s)."""
        return summarise(self.squared_errors["latent"])

    @cached_property
    def accuracy(self) -> float:
        """The share of test rows classified correctly."""
        x, y = self.test
        return float(np.mean(self.world.seen[self.softmax(x).argmax(axis=1)] == y))

    @property
    def has_layers(self) -> bool:
        """Whether `hidden` and `head` exist: they do for a scikit-learn ReLU network."""
        return isinstance(self.classifier, MLPClassifier) and self.classifier.activation == "relu"

    def hidden(self, x: ArrayLike) -> Matrix:
        """The last hidden layer, which serves as the embedding."""
        rows, _ = checks.points(x, self.world.dimensions)
        for weight, bias in self._layers()[:-1]:
            rows = np.maximum(rows @ weight + bias, 0)
        return rows

    @property
    def head(self) -> tuple[Matrix, Matrix]:
        """The last layer as (weight K x H, bias K)."""
        weight, bias = self._layers()[-1]
        if len(bias) == 1:
            # For two classes scikit-learn has one output, the log odds.
            return np.vstack([-weight.T, weight.T]) / 2, np.hstack([-bias, bias]) / 2
        return weight.T, bias

    def inputs(self, x: ArrayLike) -> dict[str, Any]:
        """The keyword arguments that present `x` to this run's `recognizer`."""
        if self.has_layers:
            return {"embeddings": self.hidden(x)}
        return {"probabilities": self.softmax(x)}

    def recognizer(self, scorer: Any = "auto") -> "Recognizer":
        """A recognizer over this classifier, calibrated on fresh rows of the seen classes."""
        from cognizance.api import Recognizer

        recognizer = Recognizer(scorer=scorer)
        if self.has_layers:
            recognizer.fit(**self.inputs(self.train[0]), labels=self.train[1], head=self.head)
        held_out, _ = self.world.sample(CALIBRATION_ROWS, self.rng("calibration"), seen_only=True)
        return recognizer.calibrate(**self.inputs(held_out))

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream of this run's own, independent of that for any other purpose."""
        return _rng(self.world, self.seed, purpose)

    def _layers(self) -> list[tuple[Matrix, Matrix]]:
        if not self.has_layers:
            raise CognizanceError(
                f"The layers of {type(self.classifier).__name__} cannot be read. "
                "Use softmax(x), or train an MLPClassifier with ReLU units."
            )
        return list(zip(self.classifier.coefs_, self.classifier.intercepts_, strict=True))


def run(
    world: World,
    seed: int = 0,
    classifier: Any = None,
    *,
    train_rows: int = published.TRAIN_ROWS,
    test_rows: int = published.TEST_ROWS,
) -> Run:
    """Train the paper's network, or a copy of `classifier`, on the seen classes of `world`.

    `classifier` needs `predict_proba`. Without `fit` it is taken as already trained. A
    `random_state` that it leaves open is set from `seed`.
    """
    checks.count(seed, "seed", least=0)
    sizes = {
        "train": checks.count(train_rows, "train_rows"),
        "test": checks.count(test_rows, "test_rows"),
    }
    train, test = (
        world.sample(size, _rng(world, seed, part), seen_only=True) for part, size in sizes.items()
    )
    if len(np.unique(train[1])) < 2:
        raise CognizanceError(
            f"The training rows of world {world.name!r} hold only one class, and a classifier "
            "needs two. List more classes in seen, or raise their priors."
        )
    model = paper_network() if classifier is None else classifier
    if isinstance(model, type) or not hasattr(model, "predict_proba"):
        raise CognizanceError(
            f"classifier must be an object with predict_proba, such as LogisticRegression(); "
            f"got {classifier!r}."
        )
    if hasattr(model, "fit"):
        model = clone(model, safe=False)
        settings = model.get_params() if hasattr(model, "get_params") else {}
        for name, value in settings.items():
            if name.endswith("random_state") and value is None:
                model.set_params(**{name: int(_rng(world, seed, name).integers(2**31))})
        with warnings.catch_warnings():
            if classifier is None:
                # The paper stops after its 40 epochs, converged or not.
                warnings.simplefilter("ignore", ConvergenceWarning)
            # scikit-learn would turn Ctrl-C into a half-trained network and carry on.
            warnings.filterwarnings("error", "Training interrupted by user")
            try:
                model.fit(*train)
            except UserWarning as warning:
                if isinstance(warning.__context__, KeyboardInterrupt):
                    raise warning.__context__ from None
                raise
    return Run(world, seed, model, train, test)


def _rng(world: World, seed: int, purpose: str) -> np.random.Generator:
    # The name keeps the five cases independent, as in the paper; their seen classes are alike.
    return np.random.default_rng([seed, zlib.crc32(f"{world.name}/{purpose}".encode())])
