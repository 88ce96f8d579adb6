"""Taking the training rows of a class out of a model.

Where the model holds all its training rows, its head and scorer are fitted again on the others.
Where it holds a sample, that would cost accuracy, so the rows are deleted from the scorer's own
search instead. Averages over the training rows, such as a covariance, then stay as they are.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from cognizance.arrays import Index, Mask
from cognizance.calibration import Promise
from cognizance.data import Dataset
from cognizance.data.copies import Fingerprints
from cognizance.recognizer.candidates import with_guessed_labels
from cognizance.recognizer.fit import fit_known, rests_on_kernel
from cognizance.recognizer.fit_calibrate import fit_calibrate
from cognizance.recognizer.model import Calibrated, Examples, Fitted
from cognizance.recognizer.repeats import Repeats
from cognizance.scorers.combining import Scaled, SoftMin, leaves
from cognizance.scorers.neighbors import Neighbors, NNGuide
from cognizance.scorers.protocol import Tuned
from cognizance.scorers.references import References
from cognizance.scorers.space import InSpace, Space


def holds_all_rows(model: Calibrated) -> bool:
    """Whether the stored rows are enough to fit the model again."""
    examples = model.examples
    complete = examples is not None and len(examples.sample) == len(examples.y)
    return complete or model.refittable or rests_on_kernel(model.scorer)


def forget(model: Calibrated, columns: Index) -> Calibrated:
    """A model without stages, less the training rows of these columns of its classifier.

    Its calibration rows must be without them already. They come back ready to set the cut-off.
    """
    if (examples := model.examples) is None:
        return model
    kept, sample = ~np.isin(examples.y, columns), examples.sample
    sample = sample.take(~np.isin(sample.index, columns))
    prints = replace(examples.fingerprints, marks=examples.fingerprints.marks[kept])
    texts = None if examples.texts is None else examples.texts[kept]
    examples = Examples(examples.ids[kept], examples.y[kept], prints, sample, texts)
    if model.refittable:
        return _cross_validated_again(model, examples)
    # What a scorer of the user's own has stored cannot be told.
    foreign = any(hasattr(leaf, "fit") and not _is_ours(leaf) for leaf in leaves(model.scorer))
    if holds_all_rows(model) or foreign:
        training = replace(_named(examples, sample, examples.y), classes=model.layout.classes)
        fitted = fit_known(_unfitted(model), _without_head(model, training))
        scorer, aside = fitted.scorer, replace(model.set_aside, head=fitted.head)
        scorer = (
            scorer.tune(aside.as_batch()) if isinstance(scorer, Tuned) and len(aside) else scorer
        )
        model = replace(model, scorer=scorer, head=fitted.head, examples=fitted.examples)
    else:
        model = replace(model, scorer=_pruned(model.scorer, kept, {}), examples=examples)
    held_out, set_aside = (replace(r, head=model.head) for r in (model.held_out, model.set_aside))
    return replace(model, held_out=held_out, set_aside=set_aside, repeats=_repeats(model))


def _cross_validated_again(model: Calibrated, examples: Examples) -> Calibrated:
    """`fit_calibrate` on the calibration rows, which are the training rows."""
    rows = model.held_out.joined(model.set_aside)
    arrays = {name: values for name, values in rows.arrays.items() if values.ndim > 1}
    # Rows of merged classes get their own column back, and any other row the first of its class.
    first = np.unique(model.of_columns(np.arange(len(model.layout.classes))), True)[1]
    own = examples.y[examples.fingerprints.nearest(rows)]
    usual = first[-len(model.head_classes) :][rows.index]
    rows = replace(
        _named(examples, rows, model.of_columns(examples.y)),
        arrays=arrays,
        y=np.where(model.of_columns(own) == rows.index, own, usual),
        groups=rows.groups if model.calibration.counts == "groups" else None,
        classes=model.layout.classes,
        unknown_examples=examples.sample.unknown_examples,
    )
    result = fit_calibrate(_unfitted(model), _without_head(model, rows))
    result = result if model.class_scores else with_guessed_labels(result)
    held_out, set_aside = (
        replace(part, y=model.of_columns(part.index))
        for part in (result.held_out, result.set_aside)
    )
    return replace(
        result,
        held_out=held_out,
        set_aside=set_aside,
        renaming=model.renaming,
        promise=model.promise,
        accounts=model.accounts,
        validation=None,
    )


def _unfitted(model: Calibrated) -> Fitted:
    """The settings and layout. Its labels have been checked, and its promise is kept later."""
    fitted = Fitted(**model.fields_of(Fitted))
    return replace(fitted, renaming=None, repeats=None, own_classes=True, promise=Promise())


def _without_head(model: Calibrated, rows: Dataset) -> Dataset:
    return replace(rows, head=None) if model.trained_head else rows


def _named(examples: Examples, rows: Dataset, y: Index) -> Dataset:
    """Stored training rows with their ids again, and with their texts if those are kept.

    `y` is the class of each of the `examples`, numbered as those of `rows` are.
    """
    own = examples.fingerprints.positions(rows, y)
    texts = None if examples.texts is None else examples.texts[own]
    return replace(rows, ids=examples.ids[own], texts=texts)


def _is_ours(scorer: Any) -> bool:
    return type(scorer).__module__.startswith("cognizance.")


def _pruned(scorer: Any, kept: Mask, spaces: dict[int, Space]) -> Any:
    """The scorer with only the `kept` training rows. Parts go on sharing their `spaces`."""
    match scorer:
        case SoftMin():
            parts = {name: _pruned(part, kept, spaces) for name, part in scorer.parts.items()}
            return replace(scorer, parts=parts)
        case Scaled():
            return replace(scorer, scorer=_pruned(scorer.scorer, kept, spaces))
        case Neighbors() | NNGuide():
            return replace(scorer, references=scorer.references.keeping(kept))
        case InSpace(space=space):
            if id(space) not in spaces:
                spaces[id(space)] = space.keeping(kept)
            return replace(scorer, space=spaces[id(space)])
    return scorer


def _repeats(model: Calibrated) -> Repeats | None:
    """The repeated rows that are still among the model's own."""
    if not (repeats := model.repeats) or not repeats.embedded or model.examples is None:
        return None
    rows = Dataset({"embeddings": repeats.rows.rows * repeats.spread + repeats.centre})
    held = Fingerprints.of(model.held_out.joined(model.set_aside))
    stays = (model.examples.fingerprints.nearest(rows) >= 0) | (held.nearest(rows) >= 0)
    references = References(repeats.rows.rows[stays], repeats.rows.positions[stays])
    return replace(repeats, rows=references) if stays.any() else None
