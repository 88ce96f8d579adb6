"""The four criteria against general solvers, and as open-set recognizers."""

import time
import warnings

import clarabel
import cvxpy
import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB
from threadpoolctl import threadpool_limits

from benchmarks.harness import (
    duration,
    listed,
    missed,
    open_sets,
    options,
    seconds,
    table,
    write_page,
)
from cognizance import CognizanceWarning, Recognizer
from cognizance.learn import (
    EmpiricalRiskClassifier,
    MaximumLikelihoodClassifier,
    MinimaxClassifier,
    StructuralRiskClassifier,
)

HIGHS_SECONDS = 19
TIME_LIMIT = 30
PROOF_SHAPES = (10_000, 2, 2), (1000, 5, 2), (250, 10, 2), (2000, 20, 2), (1000, 4, 3)
"""Rows, columns and classes."""


def once(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def overlapping(n_rows, width, n_classes=2):
    """Unit Gaussians 2.88 apart along one axis, so neighbours overlap by 7.5%."""
    y = np.arange(n_rows) % n_classes
    X = np.random.default_rng(0).normal(size=(n_rows, width))
    X[:, 0] += 2.88 * y
    return X, y


def enclose(points, covariance):
    model, labels = MinimaxClassifier(covariance), np.zeros(len(points))
    return seconds(lambda: model.fit(points, labels), repeats=3), model


def clarabel_ball(points):
    """Minimise |c|^2 + t subject to |x|^2 - 2 x'c <= t."""
    n_rows, width = points.shape
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_threads = False, 1
    solver = clarabel.DefaultSolver(
        sparse.csc_matrix(np.diag([2.0] * width + [0.0])),
        np.eye(width + 1)[-1],
        sparse.csc_matrix(np.column_stack([-2 * points, -np.ones(n_rows)])),
        -np.square(points).sum(axis=1),
        [clarabel.NonnegativeConeT(n_rows)],
        settings,
    )
    return np.sqrt(solver.solve().obj_val)


def cvxpy_ellipsoid(points):
    """The log determinant of the covariance whose ellipsoid is |A x + b| <= 1."""
    width = points.shape[1]
    shape, shift = cvxpy.Variable((width, width), PSD=True), cvxpy.Variable((1, width))
    inside = cvxpy.norm(points @ shape + np.ones((len(points), 1)) @ shift, axis=1) <= 1
    problem = cvxpy.Problem(cvxpy.Maximize(cvxpy.log_det(shape)), [inside])
    return -2 * problem.solve(solver="CLARABEL", max_threads=1) - width * np.log(width)


def big_m_model(X, y):
    """One binary for each row that may be wrong; weights within +-100, margin 1."""
    signed = np.column_stack([X, np.ones(len(X))]) * (2 * y - 1)[:, None]
    big_m, free = 100 * np.abs(signed).sum(axis=1) + 1, np.ones(signed.shape[1])
    counted = np.r_[0 * free, np.ones(len(X))]
    return milp(
        counted,
        constraints=LinearConstraint(sparse.hstack([signed, sparse.diags(big_m)]), lb=1),
        integrality=counted,
        bounds=Bounds(np.r_[-100 * free, np.zeros(len(X))], np.r_[100 * free, np.ones(len(X))]),
        options={"time_limit": HIGHS_SECONDS},
    )


def against_solvers():
    rng = np.random.default_rng(0)
    rows = []

    def add(name, ours, theirs, peer, result):
        rows.append([name, duration(ours), f"{peer}, {duration(theirs)}", result])

    points = rng.normal(size=(10_000, 384))
    (ours, model), (theirs, radius) = enclose(points, "unit"), once(lambda: clarabel_ball(points))
    result = f"Radii differ by {abs(model.radii_[0] - radius):.0e}"
    add("Ball, 10,000 x 384", ours, theirs, "Clarabel", result)

    ours, _ = enclose(rng.normal(size=(100_000, 384)), "unit")
    rows.append(["Ball, 100,000 x 384", duration(ours), "", ""])

    points = rng.normal(size=(10_000, 10))
    (ours, model), (theirs, log_det) = (
        enclose(points, "full"),
        once(lambda: cvxpy_ellipsoid(points)),
    )
    difference = abs(np.linalg.slogdet(model.covariances_[0])[1] - log_det) / 2
    result = f"Log volumes differ by {difference:.0e}"
    add("Ellipsoid, 10,000 x 10", ours, theirs, "CVXPY", result)

    X, y = overlapping(1000, 2)
    # A tenth of the rows are copies, and a tenth lie on one line through the overlap.
    X[:100], X[100:200, 1] = X[200:300], 0.5
    model = EmpiricalRiskClassifier()
    ours, (theirs, peer) = seconds(lambda: model.fit(X, y)), once(lambda: big_m_model(X, y))
    result = (
        f"{model.empirical_risk_ * 1000:.0f} errors, {'' if model.optimal_ else 'not '}proved; "
        f"HiGHS {'ends' if peer.success else 'is stopped'} with {peer.fun:.0f}"
    )
    add("Hyperplane, 1,000 x 2", ours, theirs, "HiGHS", result)
    return table(["Problem", "Fit", "Peer", "Result"], rows)


def against_scikit_learn():
    ratios = []
    for n_rows, width, n_classes in ((300, 4, 3), (20_000, 128, 20)):
        X, y = overlapping(n_rows, width, n_classes)
        peers = {
            "diagonal": GaussianNB(),
            "shared": LinearDiscriminantAnalysis(solver="lsqr"),
            "full": QuadraticDiscriminantAnalysis(),
        }
        for covariance, peer in peers.items():
            cells = []
            for model in (MaximumLikelihoodClassifier(covariance), peer):
                cells.append(
                    [
                        seconds(lambda m=model, X=X, y=y: m.fit(X, y), budget=0.5),
                        seconds(lambda m=model, X=X: m.predict_proba(X), budget=0.5),
                    ]
                )
            ratios.append(np.divide(cells[1], cells[0]))
    low, high = np.min(ratios, 0), np.max(ratios, 0)
    return (
        f"Maximum likelihood fits {low[0]:.1f} to {high[0]:.1f} times as fast as scikit-learn's "
        f"GaussianNB, LDA and QDA, and predicts {low[1]:.1f} to {high[1]:.1f} times as fast."
    )


def reach_of_proofs():
    proved, unproved = [], []
    for n_rows, width, n_classes in PROOF_SHAPES:
        model = EmpiricalRiskClassifier().fit(*overlapping(n_rows, width, n_classes))
        errors, bound = (
            round(r * n_rows) for r in (model.empirical_risk_, model.risk_lower_bound_)
        )
        shape = f"{n_rows:,} x {width}" + f" in {n_classes} classes" * (n_classes > 2)
        if errors == bound:
            proved.append(shape)
        else:
            unproved.append(f"{shape} ({errors} errors, bound {bound})")
    but = f", but not at {listed(unproved)}" if unproved else ""
    return f"On overlapping classes, the hyperplane is proved optimal at {listed(proved)}{but}."


def time_limit():
    rng, times = np.random.default_rng(0), []
    for n_classes in (2, 150):
        y = np.arange(100_000) % n_classes
        X = rng.normal(size=(len(y), 384)) + rng.normal(scale=0.12, size=(n_classes, 384))[y]
        model = EmpiricalRiskClassifier(time_limit=TIME_LIMIT)
        times.append(once(lambda model=model, X=X, y=y: model.fit(X, y))[0])
    return f"With `time_limit={TIME_LIMIT}`, 100,000 x 384 takes {duration(max(times))}."


def as_recognizers(sets):
    models = {
        "The set's own head": None,
        **{
            f"Maximum likelihood, {c}": MaximumLikelihoodClassifier(c)
            for c in ("unit", "diagonal", "shared", "full")
        },
        **{f"Minimax, {c}": MinimaxClassifier(c) for c in ("unit", "full")},
    }
    rows = []
    for name, model in models.items():
        means = np.mean([open_set_scores(model, data) for data in sets.values()], 0)
        rows.append([name, *(f"{mean:.1%}" for mean in means)])
    return table(["Model", "Unknowns missed", "Class accuracy"], rows)


def open_set_scores(model, data):
    X, y = data["test"]
    if model is None:
        logits = X @ data["head"][0].T + data["head"][1]
    else:
        logits = model.fit(*data["train"]).predict_joint_log_proba(X)
    familiarity = Recognizer("cognizance").familiarity(logits=logits)
    accuracy = np.mean((logits.argmax(axis=1) == y)[y >= 0])
    return missed(familiarity, y), accuracy


def defaults_on_embeddings(data):
    (X, y), rows = data["test"], []
    models = (
        MaximumLikelihoodClassifier,
        MinimaxClassifier,
        EmpiricalRiskClassifier,
        StructuralRiskClassifier,
    )
    for model in (kind() for kind in models):
        with warnings.catch_warnings(category=CognizanceWarning, action="ignore"):
            elapsed, _ = once(lambda model=model: model.fit(*data["train"]))
        rows.append(
            [
                f"`{type(model).__name__}`",
                duration(elapsed),
                f"{model.score(X[y >= 0], y[y >= 0]):.1%}",
            ]
        )
    return table(["Classifier", "Fit", "Class accuracy"], rows)


def main():
    sets = open_sets(options(__doc__).parse_args().data)
    largest = max(sets, key=lambda name: len(sets[name]["classes"]))
    with threadpool_limits(1):
        solvers, gaussians, proofs = against_solvers(), against_scikit_learn(), reach_of_proofs()
    write_page(
        "learn",
        "The four criteria for learning",
        "These times are for Gaussian rows on one thread, and include the peer's model building.",
        solvers,
        f"{proofs} {time_limit()}",
        gaussians,
        f"## Defaults on {largest}",
        defaults_on_embeddings(sets[largest]),
        "## As open-set recognizers",
        f"These are means over the {len(sets)} sets, scored by Eq. 5 at 5% false rejections.",
        as_recognizers(sets),
        packages=("scipy", "scikit-learn", "clarabel", "cvxpy"),
    )


if __name__ == "__main__":
    main()
