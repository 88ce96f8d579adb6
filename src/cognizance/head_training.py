"""A softmax head for users who have labelled embeddings and no classifier.

This is multinomial logistic regression. scikit-learn's holds several rows x classes arrays at once
and uses one core for most of its work; this one goes block by block.
"""

import numpy as np

from cognizance.arrays import Matrix, Vector
from cognizance.data import Dataset, LinearHead
from cognizance.kernels.pool import map_blocks, one_blas_thread
from cognizance.kernels.rows import standardize
from cognizance.span import Span, is_wide

_PRIOR_VARIANCE = 100.0
"""Of each weight, on standardised rows of mean length one."""
_MOST_VALUES = 1 << 25
_ROWS_PER_CLASS = 20
_BLOCK = 1024
_ITERATIONS = 100


def train_head(training: Dataset) -> LinearHead:
    from scipy.optimize import minimize

    centre, deviation = training.column_scales
    n_classes, width = training.n_classes, len(centre)
    spread = deviation * np.sqrt(width)
    chosen = training.sample(max(_MOST_VALUES // width, _ROWS_PER_CLASS * n_classes))
    y = training.index[chosen]
    if is_wide(len(chosen), width):
        # The prior is the same in every direction, so the best weights lie in the rows' span.
        span, rows = Span.of(training.embeddings[chosen], centre, spread)
        rows[:, -1] = 1
    else:
        span, rows = None, np.ones((len(chosen), width + 1), np.float32)
        for start in range(0, len(chosen), _BLOCK):
            block = training.embeddings[chosen[start : start + _BLOCK]].astype(np.float64)
            rows[start : start + _BLOCK, :-1] = standardize(block, centre, spread)

    # Step in coordinates where the curvature is about even: it takes a tenth of the iterations.
    values, vectors = np.linalg.eigh((rows.T @ rows).astype(np.float64))
    steps = vectors / np.sqrt(np.maximum(values, 0) * 0.1 / n_classes + 1 / _PRIOR_VARIANCE)

    def loss_and_gradient(flat: Vector) -> tuple[float, Vector]:
        exact = flat.reshape(n_classes, -1) @ steps.T
        weight = exact.astype(np.float32)

        def share(part: slice) -> tuple[float, Matrix]:
            loss, gradient = 0.0, np.zeros_like(weight)
            for start in range(part.start, part.stop, _BLOCK):
                block = slice(start, min(start + _BLOCK, part.stop))
                logits = rows[block] @ weight.T
                logits -= logits.max(1, keepdims=True)
                own = np.arange(len(logits)), y[block]
                loss -= logits[own].sum(dtype=np.float64)
                total = np.exp(np.maximum(logits, -60, out=logits), out=logits).sum(1)
                logits /= total[:, None]
                logits[own] -= 1
                loss += np.log(total).sum(dtype=np.float64)
                gradient += logits.T @ rows[block]
            return loss, gradient

        shares = map_blocks(share, len(rows), max(-(-len(rows) // 8), _BLOCK), _BLOCK)
        loss = sum(loss for loss, _ in shares) + np.sum(exact**2) / (2 * _PRIOR_VARIANCE)
        gradient = sum(gradient for _, gradient in shares) + exact / _PRIOR_VARIANCE
        return float(loss), (gradient @ steps).ravel()

    zeros = np.zeros(n_classes * rows.shape[1])
    options = {"maxiter": _ITERATIONS, "ftol": 1e-4, "maxcor": 10 if zeros.size < 1 << 22 else 3}
    with one_blas_thread():
        solution = minimize(loss_and_gradient, zeros, method="L-BFGS-B", jac=True, options=options)
    solved = solution.x.reshape(n_classes, -1) @ steps.T
    weight, bias = solved[:, :-1], solved[:, -1]
    # The best weights add up to zero over classes. What rounding leaves would mislead `vim`.
    weight = weight - weight.mean(0)
    weight = (weight @ span.basis.T if span else weight) / spread
    # The sample is more balanced than the training rows; give each class its own prior back.
    kept, counts = (np.bincount(i, minlength=n_classes) + 1e-9 for i in (y, training.index))
    return LinearHead(weight, bias + np.log(counts / kept) - weight @ centre, centre, deviation)
