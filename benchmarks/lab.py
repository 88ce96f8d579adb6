"""The lab: accuracy and speed of the pmf, the paper's Table 3, and the test of Eq. 5."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats
from threadpoolctl import threadpool_limits

from benchmarks.harness import PAGES, duration, options, seconds, table, write_page
from cognizance import CognizanceWarning, lab
from cognizance.report import page, paper

GOLDEN = Path(__file__).parent.parent / "tests" / "lab" / "golden.json"
logpmf = lab.discretized_normal_logpmf

# Dimensions, typical deviation in cells, size of the correlations.
SHAPES = [
    *[(2, 3, 0.5), (2, 3, 0.999999), (2, 0.01, 0.9), (3, 1, 0.9999), (3, 0.05, 0.9)],
    *[(5, 3, 0.5), (5, 1, 0.99), (5, 0.1, 0.9), (8, 3, 0.5), (8, 1, 0.9), (8, 0.3, 0.9)],
    *[(12, 3, 0.5), (12, 1, 0.5), (20, 3, 0.5), (20, 1, 0.9), (50, 3, 0.5), (50, 1, 0.99)],
]
COMPARED = "exact", "Eq. 5", "auto", "max_softmax", "relative_mahalanobis"
"""How the names of the scorers on the page begin."""


def scaled_error(value, exact):
    return float(np.max(np.abs(value - np.array(exact)) / np.maximum(1, np.abs(exact))))


def golden_error():
    golden, world = json.loads(GOLDEN.read_text()), lab.World.paper("III")
    equations = {
        "p_y_given_x": world.posterior,
        "p_y_given_x_s": lambda x: world.latent_posterior(x)[:3],
        "p_s_given_x": world.seen_probability,
        "p_x": world.marginal,
    }
    errors = [
        scaled_error(logpmf(c["x"], c["mean"], c["cov"]), c["log_pmf"]) for c in golden["log_pmf"]
    ]
    errors += [
        scaled_error(equation(point["x"]), point[key])
        for point in golden["case_III"]
        for key, equation in equations.items()
    ]
    errors += [
        scaled_error(
            lab.expected_errors(lab.World.paper(c["case"]), seen_only=c["seen_only"]).columns,
            c["columns"],
        )
        for c in golden["expectations"]
    ]
    return max(errors)


def one_factor_logpmf(x, loadings, own):
    """The log pmf of loadings * F + own * E: given F, the coordinates are independent."""

    def log_integrand(factor):
        factor = np.atleast_1d(factor)
        upper = (0.5 - np.abs(x + 0.5 - loadings * factor[:, None])) / own
        top = special.log_ndtr(upper)
        cells = top + np.log(-np.expm1(special.log_ndtr(upper - 1 / own) - top))
        return cells.sum(axis=1) + stats.norm.logpdf(factor)

    mode = optimize.minimize_scalar(lambda factor: -log_integrand(factor)[0]).x
    coarse = mode + np.linspace(-10, 10, 2001)
    alive = coarse[log_integrand(coarse) > log_integrand(mode) - 50]
    fine, step = np.linspace(alive[0] - 0.01, alive[-1] + 0.01, 8001, retstep=True)
    return special.logsumexp(log_integrand(fine), b=step)


def accuracy_by_shape():
    rng, found = np.random.default_rng(0), {}
    for width, deviation, rho in SHAPES:
        scales = deviation * rng.uniform(0.7, 1.4, width)
        loadings, own = scales * rho**0.5 * rng.choice([-1, 1], width), scales * (1 - rho) ** 0.5
        mean, cov = rng.random(width), np.outer(loadings, loadings) + np.diag(own**2)
        steps = rng.normal(size=(6, width))
        sigmas = np.array([0, *[width**0.5] * 3, 10, 40])
        steps *= (sigmas / np.linalg.norm(steps, axis=1))[:, None]
        x = np.floor(mean + steps @ np.linalg.cholesky(cov).T)
        with warnings.catch_warnings(category=CognizanceWarning, action="ignore"):
            took = seconds(lambda x=x, mean=mean, cov=cov: logpmf(x, mean, cov), repeats=1)
            values = logpmf(x, mean, cov)
        error = scaled_error(values, [one_factor_logpmf(row - mean, loadings, own) for row in x])
        found.setdefault(width, []).append((error, took / len(x)))
    errors, times = np.transpose([np.max(each, 0) for each in found.values()])
    rows = [
        ["Largest error", *(f"{error:.0e}" for error in errors)],
        ["Slowest point, ms", *(f"{1000 * each:.0f}" for each in times)],
    ]
    return table(["Dimensions", *found], rows)


def speed():
    """How many times faster the integral is than the Appendix's sum, for each job."""
    rng = np.random.default_rng(0)
    jobs = [(np.mgrid[-10:21, -10:23].reshape(2, -1).T, [4.5, 6], 9 * np.eye(2))]
    for width, count in [(2, 1000), (5, 1), (5, 10), (8, 1)]:
        mean, cov = rng.random(width), 9 * 0.6 ** np.abs(np.subtract(*np.indices((width, width))))
        jobs.append((np.floor(rng.multivariate_normal(mean, cov, count)), mean, cov))
    for x, mean, cov in jobs:
        ours = seconds(lambda x=x, mean=mean, cov=cov: logpmf(x, mean, cov), repeats=21)
        cdf = stats.multivariate_normal(mean, cov, seed=0).cdf
        yield seconds(lambda x=x, cdf=cdf: lab.binary_pmf(x, cdf), repeats=3, budget=2) / ours


def table3(study):
    def cells(case, reading):
        bold = "" if case.agrees(reading) else "**"
        published = f"{bold}{case.published(reading)[-2]:.4f}{bold}"
        return published, "{:.4f} to {:.4f}".format(*case.interval(reading))

    rows = [
        [
            one.world.name,
            f"{one.expected.all:.4f}",
            *cells(one, "convention"),
            *cells(one, "latent"),
        ]
        for one in study.cases
    ]
    header = ["Case", "Convention: exact", "Published", "Ours", "Latent: published", "Ours"]
    return table(header, rows)


def eq5(study):
    rows = [
        (name.replace("|", r"\|"), *(f"{one.auroc[place].median:.2f}" for place in study.places))
        for name, one in study.scorers.items()
        if name.startswith(COMPARED)
    ]
    return table(["Scorer", *(f"Unseen {place}" for place in study.places)], rows)


def command_seconds():
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [Path(sys.executable).with_name("cognizance"), "lab", "paper", "--out", folder]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start


def draw_pictures(study):
    figures, folder = paper.figures(study), PAGES.parent / "images"
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("data", "posteriors", "latent_posteriors", "points", "detection", "maps"):
        with page.styled():
            figures[name].savefig(folder / f"lab-{name.replace('_', '-')}.png", dpi=90)


def main():
    options(__doc__, data=False).parse_args()
    with threadpool_limits(1):
        exactness, by_shape, speeds = golden_error(), accuracy_by_shape(), list(speed())
    study = lab.reproduce(jobs=os.cpu_count())
    draw_pictures(study)
    write_page(
        "lab",
        "The lab",
        "## Table 3",
        'The figures are mean squared errors over all seen classes. "Ours" is the interval that '
        "holds 95% of single runs, from ten seeds; a published figure outside it is bold.",
        table3(study),
        f"The latent reading has the smaller error in {study.latent_wins} of {len(study.runs)} "
        f"runs. `cognizance lab paper` takes {duration(command_seconds())}.",
        "## The test of Eq. 5",
        f"This is the median AUROC over {len(study.runs)} networks. The lab's report has every "
        "scorer.",
        eq5(study),
        "## Accuracy",
        "In the paper's world and other test cases, the lab is within "
        f"{exactness:.0e} of values worked out to 40 digits. The table checks the log pmf of "
        "correlated normals, very thin ones too, against an independent integral, out to 40 "
        "deviations. Errors are divided by max(1, size of the value).",
        by_shape,
        f"In 2 to 8 dimensions, it is {min(speeds):,.0f} to {max(speeds):,.0f} times faster than "
        "the Appendix's sum on SciPy's cdf.",
        packages=("scipy", "scikit-learn"),
        data=False,
    )


if __name__ == "__main__":
    main()
