"""Learning from traffic: adapt, the recovered p(y | x), the alarm and new classes."""

import time
from copy import copy

import numpy as np

from benchmarks.harness import duration, missed, open_sets, options, seconds, table, write_page
from cognizance import Monitor, Recognizer, lab
from cognizance.lab.published import PRIORS

SEEDS = 3
UNKNOWN_SHARE = 0.2


def calibrated(data):
    (train, labels), (held_out, held_out_labels) = data["train"], data["cal"]
    recognizer = Recognizer().fit(embeddings=train, labels=labels, head=data["head"])
    return recognizer.calibrate(embeddings=held_out, labels=held_out_labels)


def halves(labels, seed, share=UNKNOWN_SHARE, present=-1):
    """Traffic with that share of the label `present`, and the other half to judge on."""
    traffic, judged = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
    known, unknown = traffic[labels[traffic] >= 0], traffic[labels[traffic] == present]
    return np.r_[known, unknown[: round(len(known) * share / (1 - share))]], judged


def before_and_after(recognizer, rows, labels, traffic, judged):
    adapted = copy(recognizer).adapt(embeddings=rows[traffic], same_source=True)
    figures = []
    for each in (recognizer, adapted):
        decisions, truth = each.decide(embeddings=rows[judged]), labels[judged]
        served = decisions.known[truth < 0].mean(), 1 - decisions.known[truth >= 0].mean()
        figures.append([missed(decisions.familiarity, truth), *served])
    shares = np.mean(labels[traffic] < 0), adapted.unknown_share
    return [*np.transpose(figures).ravel(), *shares, adapted.adaptation.kept]


def without(data, dropped, head=True):
    """The set with some classes made unknown: they get the test label -2."""
    kept = np.setdiff1d(np.arange(len(data["classes"])), dropped)
    renamed = np.r_[np.full(len(data["classes"]), -2), -1]
    renamed[kept] = np.arange(len(kept))
    parts = {part: (data[part][0], renamed[data[part][1]]) for part in ("train", "cal", "test")}
    for part in ("train", "cal"):
        parts[part] = tuple(array[parts[part][1] >= 0] for array in parts[part])
    return {**parts, "head": tuple(part[kept] for part in data["head"]) if head else None}


def adapting(sets):
    found = {"mixed": {}, "known": {}, "absent": {}}
    for name, data in sets.items():
        recognizer, (rows, labels) = calibrated(data), data["test"]
        for kind, share in (("mixed", UNKNOWN_SHARE), ("known", 0)):
            splits = (halves(labels, seed, share) for seed in range(SEEDS))
            runs = [before_and_after(recognizer, rows, labels, *split) for split in splits]
            found[kind][name] = np.mean(runs, 0)
        classes = np.random.default_rng(0).permutation(len(data["classes"]))
        fewer = without(data, classes[: len(classes) // 3])
        recognizer, labels, runs = calibrated(fewer), fewer["test"][1], []
        for seed, present in enumerate((-1, -2)):
            traffic, judged = halves(labels, seed, present=present)
            judged = judged[labels[judged] != present]
            runs.append(before_and_after(recognizer, rows, labels, traffic, judged))
        found["absent"][name] = np.mean(runs, 0)
    for by_set in found.values():
        by_set["**mean**"] = np.mean(list(by_set.values()), 0)
    return found


def adapting_table(by_set):
    header = ["Set", "Missed", "Missed as served", "False rejections as served"]
    rows = [
        [
            name,
            *(f"{a:.3f} → {b:.3f}" for a, b in f[:6].reshape(3, 2)),
            *(f"{x:.2f}" for x in f[6:]),
        ]
        for name, f in by_set.items()
    ]
    return table([*header, "True share", "`unknown_share`", "Runs kept"], rows)


def promise(runs=150):
    """How often the true false rejections of the old classes exceed 5%, over calibration draws."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(6, 8)) * 1.3

    def draw(n, classes):
        labels = rng.choice(classes, n)
        return means[labels] + rng.normal(size=(n, 8)), labels

    (train, labels), (test, _) = draw(200, 4), draw(20_000, 4)
    fitted, rates = Recognizer().fit(embeddings=train, labels=labels), []
    for _ in range(runs):
        held_out, labels = draw(300, 4)
        recognizer = copy(fitted).calibrate(embeddings=held_out, labels=labels)
        traffic = np.r_[draw(150, 4)[0], draw(50, [4, 5])[0]]
        adapted = copy(recognizer).adapt(embeddings=traffic, same_source=True)
        taught = copy(recognizer).add_class("new", embeddings=draw(20, [4])[0])
        both = copy(taught).adapt(embeddings=traffic, same_source=True)
        steps = recognizer, adapted, taught, both
        rates.append([1 - step.decide(embeddings=test).known.mean() for step in steps])
    names = "calibrate", "adapt", "add_class", "add_class, adapt"
    return dict(zip(names, np.transpose(rates), strict=True))


def recovery(seeds=5):
    found = {}
    for case in PRIORS:
        runs = [lab.run(lab.World.paper(case), seed) for seed in range(seeds)]
        errors, shares = np.transpose([lab.recover(run) for run in runs])
        softmax = np.median([run.convention.all for run in runs])
        found[case] = runs[0].world.unseen_prior, softmax, errors, shares
    return found


def alarms(runs=2000):
    rng = np.random.default_rng(0)

    def delay(calm, rate):
        monitor = Monitor(usual_rate=0.05)
        if monitor.update(rng.random(calm) >= 0.05):
            return np.nan
        monitor.update(rng.random(20_000 if rate < 0.1 else 3000) >= rate)
        return (monitor.alarm_row or np.inf) - calm

    delays = {
        (calm, rate): np.array([delay(calm, rate) for _ in range(runs)])
        for calm, rate in ((0, 0.15), (100_000, 0.15), (0, 0.075))
    }
    return delays, np.isnan(delays[100_000, 0.15]).mean()


def teaching(data):
    """Each intent in turn is left out of training and calibration, and then taught."""
    found = []
    for intent in range(len(data["classes"])):
        fewer = without(data, [intent], head=False)
        recognizer, (rows, labels) = calibrated(fewer), fewer["test"]
        own = data["train"][0][data["train"][1] == intent]
        own = own[np.random.default_rng(intent).permutation(len(own))]
        others = np.r_[own[20:], rows[labels == -2]]
        taught = copy(recognizer).add_class("new", embeddings=own[:20])
        old, new = (each.decide(embeddings=rows) for each in (recognizer, taught))
        found.append(
            [
                np.mean(taught.decide(embeddings=others).label == "new"),
                *(np.mean((each.label == labels)[labels >= 0]) for each in (old, new)),
                *(each.known[labels == -1].mean() for each in (old, new)),
            ]
        )
    return np.array(found)


def timing(data):
    recognizer, (rows, labels), rng = calibrated(data), data["test"], np.random.default_rng(0)
    pool, lines = rows[halves(labels, 0)[0]], []
    for size in (1000, 1_000_000):
        traffic = pool[rng.permutation(max(size, len(pool)))[:size] % len(pool)]
        for block in np.array_split(traffic, size // 10_000 + 1):
            block += 0.05 * pool.std() * rng.standard_normal(block.shape, np.float32) * (block != 0)
        start = time.perf_counter()
        copy(recognizer).adapt(embeddings=traffic, same_source=True)
        lines.append([f"`adapt`, {size:,} rows", "", duration(time.perf_counter() - start)])
    adapted = copy(recognizer).adapt(embeddings=pool, same_source=True)
    for size in (1, 8000):
        times = [
            seconds(lambda each=each, size=size: each.decide(embeddings=rows[:size]), repeats=20)
            for each in (recognizer, adapted)
        ]
        lines.append([f"`decide`, {size:,} row{'s' * (size > 1)}", *map(duration, times)])
    return table(["Call", "Before `adapt`", "With or after it"], lines)


def main():
    sets = open_sets(options(__doc__).parse_args().data)
    adapted, rates, recovered = adapting(sets), promise(), recovery()
    (delays, false_alarms), taught = alarms(), teaching(sets["banking77"])
    mean = {kind: by_set["**mean**"] for kind, by_set in adapted.items()}
    worst = {kind: max(f[1] - f[0] for f in by_set.values()) for kind, by_set in adapted.items()}
    change = {
        kind: f"{mean[kind][1] - mean[kind][0]:+.3f} (worst set {worst[kind]:+.3f})"
        for kind in mean
    }
    error = max(np.median(errors) for *_, errors, _ in recovered.values())
    off = max(abs(np.median(shares) - true) for true, *_, shares in recovered.values())
    broken = max(np.mean(rate > 0.05) for name, rate in rates.items() if name != "calibrate")
    labelled, old, new, missed_old, missed_new = taught.mean(0)
    targets = [
        ["Unknowns missed after `adapt`", "at most 0.25", f"{mean['mixed'][1]:.3f}"],
        ["Change after traffic without unknowns", "at most +0.01", change["known"]],
        ["Change on unknowns absent from the traffic", "at most +0.03", change["absent"]],
        ["Calibration draws that break the limit, worst step", "at most 10%", f"{broken:.1%}"],
        ["Squared error of p(y \\| x), worst case", "at most 0.008", f"{error:.4f}"],
        ["Error of `unknown_share`, worst case", "at most 0.05", f"{off:.3f}"],
        ["Rows to an alarm, from 5% to 15%", "under 200", f"{np.median(delays[0, 0.15]):.0f}"],
        ["Calm runs of 100,000 rows with an alarm", "at most 1%", f"{false_alarms:.2%}"],
        ["Rows of an added intent that get its label", "at least 75%", f"{labelled:.1%}"],
        ["Accuracy lost by the old intents", "at most 1 point", f"{100 * (old - new):.2f} points"],
    ]
    write_page(
        "traffic",
        "Learning from traffic",
        table(["What", "Target", "Measured"], targets),
        "## Adapting",
        f"Traffic is a random half of each set's test rows, thinned to {UNKNOWN_SHARE:.0%} "
        f"unknown, and the other half is judged. Each figure is a mean over {SEEDS} splits, "
        "before → after. "
        '"Missed" is at the cut-off that rejects 5% of known test rows; "as served" is at the '
        "recognizer's own. The known test rows of clinc150 are not drawn from the same pool as its "
        "calibration rows, so it shows what a slight drift does. The method's settings were chosen "
        "while looking at these sets, and are the same for all.",
        adapting_table(adapted["mixed"]),
        "### Traffic without unknowns",
        adapting_table(adapted["known"]),
        "### Unknowns that were absent from the traffic",
        "A third of each set's classes are taken out of its training rows, calibration rows and "
        "head. The traffic holds either those or the set's own unknowns, and the other kind is "
        "judged. Each figure is the mean of both ways.",
        adapting_table(adapted["absent"]),
        "## The promise",
        f"Normal classes in 8 dimensions, with {len(rates['adapt'])} draws of 300 calibration rows "
        "and of the traffic and examples. The limit is 5% with 90% confidence, so up to 10% of the "
        "draws may break it; chance moves that figure by about 2 points.",
        table(
            ["After", "Mean false rejections", "Draws above 5%"],
            [[name, f"{r.mean():.2%}", f"{np.mean(r > 0.05):.1%}"] for name, r in rates.items()],
        ),
        "## The paper's world",
        "5,000 traffic rows and 1,000 calibration rows. Errors against p(y | x) are measured as in "
        "the paper's Table 3. Figures are medians of 5 networks, with the range.",
        table(
            ["Case", "Softmax", "Recovered", "Unseen prior", "`unknown_share`"],
            [
                [
                    case,
                    f"{softmax:.4f}",
                    spread(errors, ".4f"),
                    f"{true:.2f}",
                    spread(shares, ".2f"),
                ]
                for case, (true, softmax, errors, shares) in recovered.items()
            ],
        ),
        "## The alarm",
        "2,000 runs each, with a usual rate of 5%.",
        table(
            ["Calm rows first", "Then rejected", "Median rows to the alarm", "90th percentile"],
            [
                [f"{calm:,}", f"{rate:.1%}", *(f"{q:,.0f}" for q in np.nanquantile(d, [0.5, 0.9]))]
                for (calm, rate), d in delays.items()
            ],
        ),
        "## Adding a class",
        f"Each of banking77's {len(taught)} known intents in turn is left out, a head is trained "
        "on the others, and the intent is taught from 20 of its training rows. Of its other "
        f"training and test rows, {labelled:.1%} get the new label (the worst intent: "
        f"{taught[:, 0].min():.1%}). Accuracy on the old intents, with a rejection counted as an "
        f"error, goes from {old:.2%} to {new:.2%}. Missed unknowns go from {missed_old:.1%} to "
        f"{missed_new:.1%}.",
        "## Time",
        "On the fashion set, 128 columns wide. The traffic is its test rows with noise added. Of a "
        "million rows, `adapt` checks all and learns from 20,000.",
        timing(sets["fashion"]),
        packages=("scipy",),
    )


def spread(values, form):
    return f"{np.median(values):{form}} ({values.min():{form}} to {values.max():{form}})"


if __name__ == "__main__":
    main()
