"""A recognizer made again with fewer inner layers, from columns that it already has."""

from dataclasses import replace

from cognizance.data import Dataset
from cognizance.data.columns import Columns
from cognizance.data.layers import with_only
from cognizance.recognizer.calibrate import with_cutoff, without_cutoff
from cognizance.recognizer.fit import fit
from cognizance.recognizer.fit_calibrate import fit_calibrate
from cognizance.recognizer.model import Calibrated, Fitted, Settings
from cognizance.scorers.protocol import Tuned


def refitted(model: Calibrated, training: Dataset, kept: list[str]) -> Calibrated:
    """The model as the `kept` layers would have made it, with its cut-off set in the same way."""
    training = narrowed(model, training, kept)
    columns = Columns(training.embeddings.shape[1], single=True)
    fresh = Fitted(
        **replace(model, encoder=None).fields_of(Settings),
        layout=replace(model.layout, embeddings=columns),
        scorer=model.recipe,
        trained_head=model.trained_head,
    )
    calibration = model.before_reviews or model.calibration
    if calibration.basis == "cross-validation":
        return fit_calibrate(fresh, training)
    fitted = fit(fresh, training)
    held_out, set_aside = (
        narrowed(model, rows, kept).with_head(fitted.head)
        for rows in (model.held_out, model.set_aside)
    )
    if isinstance(fitted.scorer, Tuned):
        fitted = replace(fitted, scorer=fitted.scorer.tune(set_aside.as_batch()))
    uncut = without_cutoff(fitted, held_out, "held-out", calibration.counts == "groups")
    return with_cutoff(uncut, held_out)


def narrowed(model: Calibrated, rows: Dataset, kept: list[str]) -> Dataset:
    """The rows with only the `kept` inner layers, and without what the model made of them."""
    layers, unknown = model.layout.layers, rows.unknown_examples
    arrays = {"embeddings": with_only(rows.embeddings, layers, kept)}
    return replace(
        rows,
        arrays=arrays if rows.logits is None else arrays | {"logits": rows.logits},
        head=None,
        unknown_examples=None if unknown is None else with_only(unknown, layers, kept),
        raw=None,
    )
