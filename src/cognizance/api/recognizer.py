"""`Recognizer`, as users call it."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, Unpack, cast

from cognizance import modelfile
from cognizance.api.answers import answers_are_met, require_answers, warn_if_unmet
from cognizance.api.description import describe, shortfall
from cognizance.arrays import Matrix, Vector
from cognizance.calibration import Promise, percent
from cognizance.data import Dataset
from cognizance.data.labels import Label, cells, class_names
from cognizance.data.layout import Layout
from cognizance.decisions import Decisions, Explanations
from cognizance.encoders import Encoder
from cognizance.encoders.coverage import warn_if_truncated
from cognizance.errors import CognizanceError, CognizanceWarning, OptionError
from cognizance.files import PathLike
from cognizance.recognizer import parsing
from cognizance.recognizer.calibrate import calibrate
from cognizance.recognizer.candidates import with_guessed_labels
from cognizance.recognizer.decide import decide, posterior, scores
from cognizance.recognizer.fit import fit
from cognizance.recognizer.fit_calibrate import fit_calibrate
from cognizance.recognizer.fit_table import fit_table, learns_table
from cognizance.recognizer.model import Calibrated, Fitted, Settings
from cognizance.recognizer.parsing import Data
from cognizance.recognizer.rules import LeastRiskRule, promised_rule
from cognizance.recognizer.tuning import fit_calibrate_tuned, fit_tuned
from cognizance.scorers import Scorer, resolve
from cognizance.scorers.combining import Scaled, SoftMin, learns
from cognizance.scorers.protocol import built, require, scorer_name
from cognizance.tabular.encoder import ForestEncoder
from cognizance.tabular.survey import ColumnChoice
from cognizance.traffic import discover as discovering
from cognizance.traffic import editing
from cognizance.traffic.adapt import adapt, adaptation_of
from cognizance.traffic.classes import AddedClass, add_class, added_classes
from cognizance.traffic.correction import Adaptation
from cognizance.traffic.discovery import Discovery
from cognizance.traffic.update import ReviewSummary, reviews_of, summary, update


class Recognizer:
    """Gives a trained classifier the answer "unknown".

    With probability `confidence` over the draw of the calibration rows, at most `false_rejection`
    of future known inputs from the same source are rejected.

    Rows are passed by keyword, as `embeddings=`, `logits=` (or `probabilities=`), or both; or as
    `texts=`, `images=` or `table=`. That is what `**data` stands for in every method. A method that
    changes the recognizer returns it, and a call that fails leaves it as it was.

    Args:
        scorer: A name from `cognizance.scorers.SCORERS`, or a scorer.
        false_rejection: The limit. It, `confidence` and `per_class` can be assigned at any time.
        confidence: How sure the limit is. `None` keeps it on average instead.
        per_class: Keep the limit for each true class separately.
        wrong_answers: A limit on the share of answers that are wrong, which takes `update`. Rows
            that it leaves without an answer are "unsure". It can be assigned too.
        coverage: The share of accepted known rows whose `candidates` hold their class. Likewise.
        classes: The class of each logit column; by default the sorted labels, or 0, 1, 2, ...
        unknown_label: A label that marks unknown rows, such as "oos", beside `None` and NaN.
        sigmoid: Your classifier has one sigmoid for each class, in place of a softmax.
        encoder: The Hugging Face name or the folder of the model that embeds `texts=` or
            `images=`; by default a small general one. Or your own: a function from a list to rows
            of numbers, or a `cognizance.encoders.Endpoint`.
        classifier: Likewise your own classifier. It gives the logits and, without `encoder`, the
            embeddings.
        prompt: What the encoder wants in front of every text, such as "query: " for E5; by default
            the model's own, if it has one.
        backend: What runs a text encoder: "onnx-int8", "onnx" (float32) or "torch"; by default the
            first that is installed and suits the model.
        layers: Inner layers of the image model to judge by, beside the last: names, positions or
            "all". `evaluate(compare=True)` then ranks them.
        tune: Train the text encoder on the examples when fitting. It takes the `tune` extra, and
            minutes on a CPU. The model file holds what changed.
        store_texts: Keep the training texts, so that explanations can show the nearest ones.
            Whoever has the model file can then read them.
        table_columns: The columns of `table=` to use, as names or patterns such as "x*". By
            default all are, but for ids, dates and those that give the label away.
        ignore_columns: Columns to leave out.
        category_columns: Columns whose numbers are codes, such as postcodes.

    Example:
        The digits 0 to 5 are known. The examples of the methods carry on from this one.

        >>> from sklearn.datasets import load_digits
        >>> from sklearn.utils import shuffle
        >>> from cognizance import Recognizer, load
        >>> x, y = shuffle(*load_digits(return_X_y=True), random_state=0)
        >>> known, labels, sevens = x[y < 6], y[y < 6], x[y == 7]
        >>> traffic = [*known[800:], *sevens]
        >>> recognizer = Recognizer().fit(embeddings=known[:400], labels=labels[:400])
        >>> recognizer.calibrate(embeddings=known[400:800]).decide(embeddings=sevens[:3]).label
        array([None, None, None], dtype=object)
    """

    def __init__(
        self,
        scorer: Any = "auto",
        false_rejection: float = 0.05,
        confidence: float | None = 0.9,
        *,
        per_class: bool = False,
        wrong_answers: float | None = None,
        coverage: float = 0.95,
        classes: Any = None,
        unknown_label: Label | None = None,
        sigmoid: bool = False,
        encoder: PathLike | Callable[[list[Any]], Any] | None = None,
        classifier: PathLike | None = None,
        prompt: str | None = None,
        backend: str | None = None,
        layers: Any = None,
        tune: bool = False,
        store_texts: bool = False,
        table_columns: Any = None,
        ignore_columns: Any = None,
        category_columns: Any = None,
    ) -> None:
        networks = Encoder.named(prompt, backend, layers, encoder=encoder, classifier=classifier)
        choice = ColumnChoice.of(table_columns, ignore_columns, category_columns)
        if networks and choice:
            raise CognizanceError("A table's columns need no encoder or classifier. Leave it out.")
        if tune and networks:
            networks.require_tunable()
        self.model = Settings(
            promise=Promise(false_rejection, confidence, per_class, wrong_answers, coverage),
            recipe=resolve(scorer),
            named_classes=None if classes is None else class_names(classes),
            unknown_label=cells([unknown_label], "unknown_label")[0],
            sigmoid=bool(sigmoid),
            store_texts=bool(store_texts),
            tune=bool(tune),
            encoder=ForestEncoder(choice=choice) if choice else networks,
        )

    def fit_calibrate(
        self,
        *,
        labels: Any = None,
        groups: Any = None,
        ids: Any = None,
        unseen: bool = False,
        **data: Unpack[Data],
    ) -> Self:
        """Make a calibrated recognizer from one set of rows, however few.

        Unless rows are ample, it trains on all of them and sets the cut-off by cross-validation.
        Copies and near copies count once. If the rows are too few for the promise, it gives the
        strongest one that they support, with a warning. `describe` says what was measured.

        Args:
            labels: Each row's class. Rows marked unknown serve as examples of unknowns. Without
                labels, all rows are of one class, "known".
            groups: A name that is the same for rows that belong together, such as one speaker's.
                The promise is then about new groups.
            ids: Names for the rows, which explanations show.
            unseen: If the classifier is your own: your word that it never saw these rows.
            **data: The rows.

        Example:
            >>> few = Recognizer().fit_calibrate(embeddings=known[:200], labels=labels[:200])
            >>> few.decide(embeddings=[known[900], sevens[0]]).known
            array([ True, False])
            >>> few.describe()["basis"]
            'cross-validation'
        """
        if learns_table(self.model, data):
            table = data["table"]
            return self.become(fit_table(self.model, table, labels, ids, groups, calibrate=True))
        model, rows = parsing.training_rows(self.model, data, labels, None, ids, one_class=True)
        if not (model.trained_head or unseen):
            raise OptionError(
                "The classifier is yours, and only you know whether it was trained on these rows.",
                "If it was, call fit on them and calibrate on others. If not, pass {unseen}.",
                unseen=True,
            )
        rows = parsing.with_groups(rows, groups)
        if not rows.has_embeddings and not learns(model.recipe):
            model = replace(model, scorer=built(model.recipe, rows))
            require(model.scorer, rows)
            return self.become(calibrate(model, rows, groups is not None, all_there_are=True))
        if guessed := rows.y is None:
            rows = replace(rows, y=rows.values(lambda batch: batch.best))
        result = (fit_calibrate_tuned if model.tune else fit_calibrate)(model, rows)
        return self.become(with_guessed_labels(result) if guessed else result)

    def fit(
        self, *, labels: Any = None, head: Any = None, ids: Any = None, **data: Unpack[Data]
    ) -> Self:
        """Learn what known rows look like. This drops any cut-off, and all that was learnt since.

        Args:
            labels: Each row's class. `None` marks an unknown row.
            head: The classifier's last layer, (weight K x D, bias K). With neither it nor logits,
                a head is trained on the labels.
            ids: Names for the rows, which explanations show.
            **data: The training rows.

        Example:
            >>> Recognizer().fit(embeddings=known[:400], labels=labels[:400]).classes
            [0, 1, 2, 3, 4, 5]
        """
        if head is None and learns_table(self.model, data):
            return self.become(fit_table(self.model, data["table"], labels, ids, calibrate=False))
        step = fit_tuned if self.model.tune else fit
        self.model = step(*parsing.training_rows(self.model, data, labels, head, ids))
        return self

    def calibrate(self, *, labels: Any = None, groups: Any = None, **data: Unpack[Data]) -> Self:
        """Set the cut-off. This keeps added classes, and drops what `adapt` has learnt.

        Args:
            labels: Each row's class, which only `per_class` needs. Unknown rows are left out.
            groups: As for `fit_calibrate`. They must be other groups than those of `fit`.
            **data: Known rows that neither the classifier nor `fit` has seen.

        Example:
            >>> recognizer.calibrate(embeddings=known[400:]).describe()["promise"]
            'With 90% confidence, at most 5% of known inputs will be rejected, ...'
        """
        learnt = isinstance(self.model, Calibrated) and (self.model.stages or self.model.renaming)
        model, given = self._scoring(data, labels, afresh=not learnt)
        rows = parsing.with_groups(parsing.rows_for(model, given, labels), groups)
        warn_if_truncated(rows, "calibration")
        return self.become(calibrate(model, rows, groups is not None))

    def set_promise(self, **changes: Any) -> Self:
        """Change the promise. The new cut-off comes from the stored scores, so it needs no data.

        Args:
            **changes: New values of `false_rejection`, `confidence`, `per_class`, `wrong_answers`
                or `coverage`.

        Example:
            >>> recognizer.set_promise(false_rejection=0.02, confidence=None)
            <Recognizer, calibrated: auto, 6 classes, at most 2% false rejections on average>
        """
        model = self.model.keeping(replace(self.model.promise, **changes))
        if "wrong_answers" in changes or answers_are_met(self.model):
            require_answers(model)
        return self.become(model)

    def decide(
        self,
        *,
        ids: Any = None,
        keep_invalid: bool = False,
        penalties: Any = None,
        explain: bool = False,
        **data: Unpack[Data],
    ) -> Decisions:
        """Answer each row with a class or "unknown", or under `wrong_answers` leave it "unsure".

        Args:
            ids: Names for the rows, which come back as `id`.
            keep_invalid: Give an invalid row (one with NaN, say) back as not known, with its
                `problem`, instead of refusing it.
            penalties: After `update` or `adapt`, decide by least Bayesian risk in place of the
                promise. Give a dict of the costs `wrong_class`, `missed_unknown` and
                `false_rejection`, or a matrix of true classes by answers, with unknown last.
            explain: Also fill in `explanations` as `explain` does, from the same pass.
            **data: The rows.

        Example:
            >>> recognizer.decide(embeddings=[known[900], sevens[0]]).known
            array([ True, False])
        """
        model, rows = self._parsed(data, ids)
        rule = promised_rule(model) if penalties is None else self.least_risk_rule(penalties)
        return decide(model, rows, rule, keep_invalid, 3 if explain else None)

    def explain(
        self,
        *,
        ids: Any = None,
        neighbors: int = 3,
        keep_invalid: bool = False,
        **data: Unpack[Data],
    ) -> Explanations:
        """Name the part of the score that objected to each rejected row, and the nearest examples.

        Args:
            ids: Names for the rows, which come back as `id`.
            neighbors: How many training rows to show for each row.
            keep_invalid: As for `decide`.
            **data: The rows.

        Example:
            >>> recognizer.explain(embeddings=sevens[:5], neighbors=2).nearest_label.shape
            (5, 2)
        """
        decisions = decide(*self._parsed(data, ids), None, keep_invalid, neighbors or 0)
        assert decisions.explanations is not None
        return decisions.explanations

    def familiarity(self, **data: Unpack[Data]) -> Vector:
        """Score each row. Higher is more familiar.

        Args:
            **data: The rows.

        Example:
            >>> recognizer.familiarity(embeddings=sevens[:2]) < recognizer.cutoff
            array([ True,  True])
        """
        calibrated = isinstance(self.model, Calibrated)
        model, given = self._scoring(data, afresh=not calibrated)
        if not calibrated and isinstance(model.scorer, Scaled | SoftMin):
            raise CognizanceError(
                f"The scorer {scorer_name(model.scorer)} scales itself on held-out rows. "
                "Call calibrate first."
            )
        return scores(model, parsing.rows_for(model, given))

    def update(
        self,
        *,
        labels: Any,
        groups: Any = None,
        chosen: Any = False,
        keep: int | None = None,
        unknown_label: Label | None = None,
        **data: Unpack[Data],
    ) -> Self:
        """Learn from a reviewed random sample of traffic, and set the cut-off on it.

        It learns how known inputs and unknown ones really look, so the limit is then about real
        traffic. A new label becomes a class. Calls add up, and a row that is passed again counts
        once, with its new label. `reviews` says what was measured.

        Args:
            labels: Each row's class, or `None` if it is unknown. Pass only reviewed rows.
            groups: As for `fit_calibrate`. They must be other groups than those of `fit`.
            chosen: `True`, for all rows or for each, where a row was picked and not drawn at
                random. Such rows teach, but set neither the cut-off nor `unknown_share`.
            keep: How many rows of earlier samples to keep, newest first; by default all.
            unknown_label: Another label that marks unknown rows in this call.
            **data: The rows.

        Example:
            >>> answers = [label if label < 6 else None for label in y[-200:]]
            >>> fresh = Recognizer().fit_calibrate(embeddings=known[:200], labels=labels[:200])
            >>> round(fresh.update(embeddings=x[-200:], labels=answers).unknown_share, 1)
            0.4
        """
        model, rows = self._parsed(data)
        warn_if_truncated(rows, "reviewed")
        return self.become(update(model, rows, labels, groups, chosen, keep, unknown_label))

    def adapt(self, *, same_source: bool = False, **data: Unpack[Data]) -> Self:
        """Learn from unlabelled traffic how many unknowns it has.

        Without labels, a drift of known inputs cannot be told from unknowns. So this needs either
        `update` first, or `same_source`. With the latter it also learns what the unknowns look
        like, if rows left out show a gain. `adaptation` says what happened.

        Args:
            same_source: Your word that known traffic is drawn just like the calibration rows.
            **data: All the traffic, accepted and rejected.

        Example:
            >>> round(recognizer.adapt(embeddings=traffic, same_source=True).unknown_share, 1)
            0.4
        """
        self.model = adapt(*self._parsed(data), bool(same_source))
        warn_if_unmet(self.model, stacklevel=3)
        return self

    def posterior(self, **data: Unpack[Data]) -> Matrix:
        """Give p(y | x): a column for each of `classes`, and a last for unknown.

        It needs `update` or `adapt` first.

        Args:
            **data: The rows.

        Example:
            >>> recognizer.adapt(embeddings=traffic, same_source=True).classes
            [0, 1, 2, 3, 4, 5]
            >>> recognizer.posterior(embeddings=sevens[:2]).argmax(1)
            array([6, 6])
        """
        model, rows = self._parsed(data)
        self._require_known_probability("posterior")
        return posterior(model, rows)

    def discover(
        self, *, ids: Any = None, min_size: int = 5, examples: int = 5, **data: Unpack[Data]
    ) -> Discovery:
        """Group the rejected rows of some traffic into candidate classes.

        Args:
            ids: Names for the rows, by which a group gives its examples.
            min_size: The fewest rows in a group.
            examples: How many typical rows each group shows.
            **data: All the traffic, accepted and rejected.

        Example:
            >>> recognizer.discover(embeddings=traffic)[0].size > 50
            True
        """
        return discovering.discover(*self._parsed(data, ids), min_size, examples)

    def add_class(self, name: Any, **data: Unpack[Data]) -> Self:
        """Teach a new class, or give any class more examples. One is enough to start.

        A new one comes last in `classes`. `added_classes` says what is known about it.

        Args:
            name: The class.
            **data: Its examples.

        Example:
            >>> recognizer.add_class(7, embeddings=sevens[:30]).decide(embeddings=sevens[31]).label
            array([7], dtype=object)
        """
        model, rows = self._parsed(data)
        return self.become(add_class(model, name, rows))

    def rename_class(self, old: Any, new: Any) -> Self:
        """Give a class another name. If that is a class already, the two become one.

        Args:
            old: The class.
            new: Its new name.

        Example:
            >>> recognizer.rename_class(0, "zero").rename_class(5, 3).classes
            ['zero', 1, 2, 3, 4]
        """
        return self.become(editing.rename_class(self.require_cutoff(), old, new))

    def remove_class(self, name: Any) -> Self:
        """Delete a class and its stored rows, and set the cut-off again. Its inputs become unknown.

        Args:
            name: The class.

        Example:
            >>> few = Recognizer().fit_calibrate(embeddings=known[:200], labels=labels[:200])
            >>> few.remove_class(0).decide(embeddings=known[labels == 0][-2:]).label
            array([None, None], dtype=object)
        """
        return self.become(editing.remove_class(self.require_cutoff(), name))

    def encode(self, **data: Unpack[Data]) -> Data:
        """Encode any texts or images once, to pass to several calls in their place.

        The encoded value has `embeddings`, `logits` and `problems`. Index it for some rows.

        Args:
            **data: The rows. Numbers come back as they are.

        Example:
            >>> data = recognizer.encode(embeddings=sevens)
            >>> decisions, reasons = recognizer.decide(**data), recognizer.explain(**data)
        """
        return cast(Data, parsing.encoded(self.model, data))

    def describe(self) -> dict[str, Any]:
        """Say what this recognizer takes and promises, in plain values.

        Example:
            >>> recognizer.describe()["embedding_width"]
            64
        """
        return describe(self.model)

    def save(self, path: PathLike) -> None:
        """Write one file, atomically. It holds training and calibration embeddings.

        Args:
            path: The file to write, which `load` opens.

        Example:
            >>> recognizer.save("digits.cog")
        """
        modelfile.write(path, "model", self.model)

    def export(self, path: PathLike, *, tokens: bool = False) -> None:
        """Write one ONNX graph that decides as this recognizer does. It holds training embeddings.

        Its inputs are `embeddings` and `logits`, as far as the recognizer takes them, and its
        outputs are named like the fields of `Decisions`. It needs the `export` extra.

        Args:
            path: The file to write.
            tokens: Put the text encoder in the graph, which then takes `input_ids` and
                `attention_mask`. ONNX Runtime must be the encoder's backend.

        Example:
            >>> recognizer.export("digits.onnx")
        """
        from cognizance.export import write_graph

        write_graph(self.require_cutoff(), path, tokens)

    @property
    def scorer(self) -> Scorer:
        """The scorer, with whatever it has learnt."""
        return self.model.scorer if isinstance(self.model, Fitted) else self.model.recipe

    @property
    def classes(self) -> list[Label]:
        """The classes in logit order, then any added ones. It is empty until they are known."""
        return list(self.model.classes)

    @property
    def cutoff(self) -> float:
        """Rows with a lower familiarity are unknown."""
        return self.require_cutoff().calibration.cutoff

    @property
    def false_rejection(self) -> float:
        """The limit on the share of known inputs that are rejected.

        It is higher than the one that was asked for if the rows were too few for that.
        """
        return self._promise.false_rejection

    @false_rejection.setter
    def false_rejection(self, value: float) -> None:
        self.set_promise(false_rejection=value)

    @property
    def confidence(self) -> float | None:
        """The probability that the limit holds, or `None` if it holds on average."""
        return self.model.promise.confidence

    @confidence.setter
    def confidence(self, value: float | None) -> None:
        self.set_promise(confidence=value)

    @property
    def per_class(self) -> bool:
        """Whether the limit holds for each true class separately."""
        return self.model.promise.per_class

    @per_class.setter
    def per_class(self, value: bool) -> None:
        self.set_promise(per_class=value)

    @property
    def wrong_answers(self) -> float | None:
        """The limit on the share of answers that are wrong, or `None`."""
        return self.model.promise.wrong_answers

    @wrong_answers.setter
    def wrong_answers(self, value: float | None) -> None:
        self.set_promise(wrong_answers=value)

    @property
    def coverage(self) -> float:
        """The share of accepted known rows whose `candidates` are to hold their class."""
        return self.model.promise.coverage

    @coverage.setter
    def coverage(self, value: float) -> None:
        self.set_promise(coverage=value)

    @property
    def adaptation(self) -> Adaptation | None:
        """What the last `adapt` did."""
        return adaptation_of(self.model)

    @property
    def reviews(self) -> ReviewSummary | None:
        """After `update`, what the reviewed sample says about the traffic."""
        return summary(self.model)

    @property
    def usual_rate(self) -> float:
        """The share of rows rejected in calm times, at most, which a `Monitor` starts from.

        After `update` it is measured on the reviewed sample. Before, it is `false_rejection`.
        """
        return reviews.usual_rate if (reviews := self.reviews) else self.false_rejection

    @property
    def unknown_share(self) -> float | None:
        """After `update` or `adapt`, the estimated share of the traffic that is unknown."""
        return report.unknown_share if (report := self.adaptation or self.reviews) else None

    @property
    def unknown_share_interval(self) -> tuple[float, float] | None:
        """An interval of about 95% for `unknown_share`."""
        return (
            report.unknown_share_interval if (report := self.adaptation or self.reviews) else None
        )

    @property
    def added_classes(self) -> list[AddedClass]:
        """What is measured and what is promised for each class that came after `fit`."""
        return added_classes(self.model) if isinstance(self.model, Calibrated) else []

    def __repr__(self) -> str:
        state = {Settings: "new", Fitted: "fitted", Calibrated: "calibrated"}[type(self.model)]
        wrong = f", at most {percent(limit)} wrong answers" if (limit := self.wrong_answers) else ""
        state = "updated" if self.reviews else "adapted" if self.adaptation else state
        return (
            f"<Recognizer, {state}: {scorer_name(self.scorer)}, "
            f"{len(self.classes)} classes, {self._promise}{wrong}>"
        )

    # The rest serves the commands, the service and the adapters.

    @classmethod
    def of(cls, model: Settings) -> Self:
        """A recognizer in this state."""
        recognizer = cls.__new__(cls)
        recognizer.model = model
        return recognizer

    def require_cutoff(self) -> Calibrated:
        """The model, or a refusal if it has no cut-off."""
        if not isinstance(self.model, Calibrated):
            raise CognizanceError(
                "This recognizer has no cut-off yet. Call calibrate on held-out known rows first."
            )
        return self.model

    @property
    def layout(self) -> Layout | None:
        """The arrays that it takes, once a first call has settled them."""
        return self.model.layout if isinstance(self.model, Fitted) else None

    @property
    def columns(self) -> dict[str, str]:
        """The names of the training table's text, label and other columns, by role."""
        return dict(self.model.columns)

    @columns.setter
    def columns(self, names: dict[str, str]) -> None:
        self.model = replace(self.model, columns=dict(names))

    def least_risk_rule(self, penalties: Any) -> LeastRiskRule:
        """The rule for the `penalties` of `decide`, or a refusal if they cannot be used."""
        self._require_known_probability("penalties")
        return LeastRiskRule.of(penalties, self.classes)

    @property
    def _promise(self) -> Promise:
        model = self.model
        return model.calibration.promise if isinstance(model, Calibrated) else model.promise

    def become(self, model: Settings) -> Self:
        """Move to this state, and say so if its promise is weaker than the one asked for."""
        if isinstance(model, Calibrated) and model.calibration.promise != model.promise:
            warnings.warn(shortfall(model), CognizanceWarning, stacklevel=3)
        warn_if_unmet(model, stacklevel=4)
        self.model = model
        return self

    def _parsed(self, data: Data, ids: Any = None) -> tuple[Calibrated, Dataset]:
        model = self.require_cutoff()
        return model, parsing.rows_for(model, data, ids=ids)

    def _scoring(self, data: Data, labels: Any = None, *, afresh: bool) -> tuple[Fitted, Any]:
        """A model that can score `data`. One of logits alone may take their layout `afresh`."""
        if isinstance(self.model, Fitted) and (self.model.examples or not afresh):
            return self.model, data
        return parsing.without_training(self.model, data, labels)

    def _require_known_probability(self, wanted: str) -> None:
        if not (reviews_of(self.model) or self.adaptation):
            raise CognizanceError(
                f"{wanted} needs the probability that a row is known, which depends on how much of "
                "your traffic is unknown. Call update or adapt first."
            )


def discover(recognizer: Recognizer, **arguments: Any) -> Discovery:
    """Group the rows that a recognizer rejects into candidate classes.

    Args:
        recognizer: A calibrated recognizer.
        **arguments: Those of `Recognizer.discover`.

    Example:
        >>> from cognizance import discover
        >>> len(discover(recognizer, embeddings=traffic)) >= 1
        True
    """
    return recognizer.discover(**arguments)
