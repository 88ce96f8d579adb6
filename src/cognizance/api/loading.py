"""Opening a model file, and trying the model so that a broken one is refused before it serves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from cognizance import modelfile
from cognizance.api.description import describe
from cognizance.api.recognizer import Recognizer
from cognizance.data.score_kinds import ScoreKind
from cognizance.encoders import Encoder
from cognizance.errors import CognizanceError
from cognizance.estimators.encoder import PipelineEncoder
from cognizance.files import PathLike
from cognizance.recognizer.candidates import with_stored_labels
from cognizance.recognizer.decide import decide
from cognizance.recognizer.model import Calibrated, Settings

_FAULTS = ValueError, TypeError, AttributeError, LookupError, ArithmeticError, AssertionError


def load(
    path: PathLike,
    custom: Any = (),
    *,
    encoder: PathLike | Callable[[list[Any]], Any] | None = None,
    classifier: PathLike | None = None,
) -> Recognizer:
    """Open a saved recognizer. No code from the file is run.

    Args:
        path: A file from `Recognizer.save` or `cognizance fit`, of this or any earlier release.
        custom: Your own g function or scorer class, if the recognizer uses one.
        encoder: Where the encoder is now, if it has moved. It must not have changed. Your own
            function, or an endpoint or its address, has to be passed again before it is used.
        classifier: The same for your Hugging Face classifier.

    Example:
        >>> recognizer.save("digits.cog")
        >>> load("digits.cog").classes
        [0, 1, 2, 3, 4, 5]
    """
    custom = custom if isinstance(custom, Sequence) else [custom]
    model = modelfile.read(path, "model", Settings, custom)
    if encoder is not None or classifier is not None:
        record = (model.encoder or Encoder({})).moved(encoder=encoder, classifier=classifier)
        model = replace(model, encoder=record)
    if isinstance(model.encoder, PipelineEncoder):
        try:
            model.encoder.check()
        except CognizanceError as error:
            raise error.at(path) from error
    # The checksum catches damage. This catches other code, and files that were edited.
    try:
        model = with_stored_labels(model) if isinstance(model, Calibrated) else model
        describe(model)
        reproduced = not isinstance(model, Calibrated) or _reproduces_probes(model, bool(custom))
    except _FAULTS as error:
        cause = "Your function or scorer fails on its rows" if custom else "Its parts do not agree"
        raise CognizanceError(f"{path} cannot be used. {cause}: {error}") from error
    if custom and not reproduced:
        raise CognizanceError(
            f"The function or scorer that you passed does not reproduce the scores in {path}, "
            "so the limit would not hold. Pass the one that it was calibrated with."
        )
    return Recognizer.of(model)


def _reproduces_probes(model: Calibrated, all_of_them: bool) -> bool:
    rows, layout = (
        replace(model.probes[: None if all_of_them else 1], head=model.head),
        model.layout,
    )
    for name, columns in (("embeddings", layout.embeddings), ("logits", layout.logits)):
        if (columns and columns.width) != (
            rows.arrays[name].shape[1] if name in rows.arrays else None
        ):
            raise ValueError("the stored rows do not have the stated columns")
        if columns and (
            {type(columns.single), type(columns.shuffled)} != {bool}
            or layout.kind not in get_args(ScoreKind)
        ):
            raise ValueError("the columns are of no known kind")
    now = decide(model, rows, neighbors=1).familiarity
    return np.allclose(now, rows.arrays["expected"], 1e-3, 10 * model.calibration.tolerance)
