"""Whether the false-rejection limit holds, by simulation on real rows."""

import warnings

import numpy as np
from scipy.stats import binom

from benchmarks.harness import open_set, options, table, write_page
from cognizance import Recognizer
from cognizance.scorers import SCORERS

DRAWS, SIZES = 300, (100, 500)


def rates(recognizer, population, size, rng):
    """Draw with replacement, so that the rate on the whole population is the true one."""
    for _ in range(DRAWS):
        recognizer.calibrate(embeddings=population[rng.integers(len(population), size=size)])
        yield 1 - recognizer.decide(embeddings=population).known.mean()


def main():
    data = open_set(options(__doc__).parse_args().data / "letter.npz")
    warnings.simplefilter("ignore")
    population = data["test"][0][data["test"][1] >= 0]
    rng, found = np.random.default_rng(0), {}
    for name in SCORERS:
        recognizer = Recognizer(name)
        recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
        drawn = [np.array(list(rates(recognizer, population, size, rng))) for size in SIZES]
        found[name] = [(np.mean(r > 0.05), r.mean()) for r in drawn]
    lines = {"`auto`": found.pop("auto")}
    lines[f"The worst of the other {len(found)}"] = map(max, zip(*found.values(), strict=True))
    write_page(
        "promise",
        "Does the limit hold?",
        f"Calibration rows are drawn {DRAWS} times from the known test rows of letter, a set that "
        "`auto` was tuned on. The table gives the share of draws whose true false-rejection rate "
        "exceeds 5% and, in brackets, the mean rate. The promise allows 10% of draws, or "
        f"{binom.ppf(0.99, DRAWS, 0.1) / DRAWS:.1%} with sampling error.",
        table(
            ["Scorer", *(f"{size} rows" for size in SIZES)],
            [[name, *(f"{a:.1%} ({b:.1%})" for a, b in cells)] for name, cells in lines.items()],
        ),
    )


if __name__ == "__main__":
    main()
