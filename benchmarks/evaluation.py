"""How fast `evaluate` is, beside scikit-learn's metric functions and pytorch-ood's OODMetrics."""

from functools import partial

import numpy as np
import torch
from pytorch_ood.detector import EnergyBased
from pytorch_ood.metrics import OODMetrics, oscr_score
from scipy.special import logsumexp
from sklearn import metrics as sk

from benchmarks.harness import duration, options, seconds, table, write_page
from cognizance import Recognizer, evaluate
from cognizance.kernels.pool import threads

SIZES = [(1_000, 10), (1_000_000, 10), (1_000_000, 100), (5_000, 20_000)]


def drawn(seed, n_rows, n_classes, unknown):
    random = np.random.default_rng(seed)
    labels = np.where(random.random(n_rows) < unknown, -1, random.integers(0, n_classes, n_rows))
    logits = random.standard_normal((n_rows, n_classes), np.float32)
    known = np.flatnonzero(labels >= 0)
    logits[known, labels[known]] += 2 + np.log(n_classes) * 0.8
    return logits, labels


def with_scikit_learn(scores, guesses, labels, cutoff):
    known, answers = labels >= 0, np.where(scores >= cutoff, guesses, -1)
    fpr, tpr, _ = sk.roc_curve(known, scores)
    return {
        "auroc": sk.auc(fpr, tpr),
        "aupr_known": sk.average_precision_score(known, scores),
        "aupr_unknown": sk.average_precision_score(~known, -scores),
        "accuracy": sk.accuracy_score(labels, answers),
        "macro_f1": sk.f1_score(labels, answers, average="macro"),
    }


def with_pytorch_ood(outlier_scores, guesses, labels):
    found = OODMetrics().update(outlier_scores, labels, guesses).compute()
    return {
        "auroc": found["AUROC"],
        "known_rejected_at_95_unknowns_caught": found["FPR95TPR"],
        "closed_set_accuracy": found["ACC"],
    }


def case(n_rows, n_classes):
    """The three timings, the peers' largest disagreement, and the report's seconds and bytes."""
    recognizer = Recognizer("cognizance").calibrate(logits=drawn(0, 2000, n_classes, 0)[0])
    logits, labels = drawn(1, n_rows, n_classes, 0.3)
    served, cutoff = recognizer.decide(logits=logits), recognizer.cutoff
    scores, guesses = served.familiarity, served.best_guess
    tensors = [torch.from_numpy(array) for array in (-scores, guesses, labels)]
    tensor = torch.from_numpy(logits)
    calls = (
        lambda: evaluate(recognizer, logits=logits, labels=labels),
        lambda: with_pytorch_ood(EnergyBased.score(tensor), tensor.argmax(1), tensors[2]),
        lambda: with_scikit_learn(logsumexp(logits, 1), logits.argmax(1), labels, cutoff),
    )
    timed = partial(seconds, repeats=200 if n_rows * n_classes < 1e5 else 5, budget=1.5)
    times, result = [timed(call) for call in calls], calls[0]()
    theirs = [
        with_pytorch_ood(*tensors),
        with_scikit_learn(scores, guesses, labels, cutoff),
        {"oscr": oscr_score(*tensors)},
    ]
    gap = max(abs(getattr(result, name) - value) for one in theirs for name, value in one.items())
    return times, gap, seconds(result.to_html, repeats=1), len(result.to_html())


def main():
    options(__doc__, data=False).parse_args()
    torch.set_num_threads(threads())
    times, gaps, drawing, sizes = zip(*(case(*size) for size in SIZES), strict=True)
    rows = [
        ["{:,}, {:,}".format(*size), *map(duration, taken)]
        for size, taken in zip(SIZES, times, strict=True)
    ]
    write_page(
        "evaluation",
        "Evaluation",
        "These are median times from random logits. `evaluate` gives every metric with its "
        "interval, tests the promise and picks the worst mistakes. pytorch-ood runs `OODMetrics`, "
        "and scikit-learn computes the ROC curve, average precisions, accuracy and F1.",
        table(["Rows, classes", "`evaluate`", "pytorch-ood", "scikit-learn"], rows),
        f"The metrics agree with the peers' to {max(gaps):.0e}. The report takes at most "
        f"{duration(max(drawing))} and {max(sizes) / 1e3:.0f} kB.",
        packages=("scikit-learn", "pytorch-ood", "torch"),
        data=False,
    )


if __name__ == "__main__":
    main()
