"""Learning from traffic: adapt, the recovered p(y | x), the alarm and new classes."""

import time
from copy import copy
from operator import call

import numpy as np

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
from benchmarks.parallel import in_parallel
from cognizance import Monitor, Recognizer, lab
from cognizance.lab.published import PRIORS

SEEDS = 3
UNKNOWN_SHARE = 0.2
KINDS = "20% unknown", "No unknowns", "Other unknowns"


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
    return [*np.transpose(figures).ravel(), np.mean(labels[traffic] < 0), adapted.unknown_share]


def without(data, dropped, head=True):
    """The set with some classes made unknown: they get the test label -2."""
    kept = np.setdiff1d(np.arange(len(data["classes"])), dropped)
    renamed = np.r_[np.full(len(data["classes"]), -2), -1]
    renamed[kept] = np.arange(len(kept))
    parts = {part: (data[part][0], renamed[data[part][1]]) for part in ("train", "cal", "test")}
    for part in ("train", "cal"):
        parts[part] = tuple(array[parts[part][1] >= 0] for array in parts[part])
    return {**parts, "head": tuple(part[kept] for part in data["head"]) if head else None}


def adapting(data):
    """The figures of `before_and_after` for each of `KINDS` of traffic."""
    recognizer, (rows, labels), found = calibrated(data), data["test"], []
    for share in (UNKNOWN_SHARE, 0):
        splits = (halves(labels, seed, share) for seed in range(SEEDS))
        found.append([before_and_after(recognizer, rows, labels, *split) for split in splits])
    classes = np.random.default_rng(0).permutation(len(data["classes"]))
    fewer = without(data, classes[: len(classes) // 3])
    recognizer, labels, runs = calibrated(fewer), fewer["test"][1], []
    for seed, present in enumerate((-1, -2)):
        traffic, judged = halves(labels, seed, present=present)
        judged = judged[labels[judged] != present]
        runs.append(before_and_after(recognizer, rows, labels, traffic, judged))
    return [np.mean(each, 0) for each in (*found, runs)]


def adapting_table(sets):
    found, rows = np.array(in_parallel(adapting, zip(sets.values()))), []
    change = "{:.1%} → {:.1%}".format
    for kind, by_set in zip(KINDS, found.swapaxes(0, 1), strict=True):
        means = (change(*pair) for pair in by_set.mean(0)[:6].reshape(3, 2))
        rows.append([kind, *means, change(*max(by_set[:, 2:4], key=np.diff))])
    true, estimate = max(found[..., 6:].reshape(-1, 2), key=lambda pair: abs(np.diff(pair)))
    header = ["Traffic", "Missed at 5%", "Missed as served", "Known rejected"]
    return (
        table([*header, "Worst set, as served"], rows),
        f"At its worst, `unknown_share` gave {estimate:.2f} for a true {true:.2f}.",
    )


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
        added = copy(recognizer).add_class("new", embeddings=draw(20, [4])[0])
        both = copy(added).adapt(embeddings=traffic, same_source=True)
        steps = recognizer, adapted, added, both
        rates.append([1 - step.decide(embeddings=test).known.mean() for step in steps])
    over = listed(f"{share:.1%}" for share in np.mean(np.greater(rates, 0.05), 0))
    return (
        f"Of {runs} draws of synthetic rows, {over} break the limit after `calibrate`, `adapt`, "
        "`add_class` and both. The promise allows 10%."
    )


def recovery(seeds=5):
    found = []
    for case in PRIORS:
        runs = [lab.run(lab.World.paper(case), seed) for seed in range(seeds)]
        error, share = np.median([lab.recover(run) for run in runs], 0)
        softmax = np.median([run.convention.all for run in runs])
        found.append([softmax, error, abs(share - runs[0].world.unseen_prior)])
    low, high = np.min(found, 0), np.max(found, 0)
    return (
        f"Over the five cases, the softmax's squared error against p(y | x) is {low[0]:.4f} to "
        f"{high[0]:.4f}, and that of `posterior` is {low[1]:.4f} to {high[1]:.4f}. `unknown_share` "
        f"is within {high[2]:.3f} of the unseen prior. These are medians of {seeds} networks."
    )


def alarms(runs=2000):
    rng = np.random.default_rng(0)

    def delay(calm, rate):
        monitor = Monitor(usual_rate=0.05)
        if monitor.update(rng.random(calm) >= 0.05):
            return np.nan
        monitor.update(rng.random(20_000 if rate < 0.1 else 3000) >= rate)
        return (monitor.alarm_row or np.inf) - calm

    fast, after_calm, slow = (
        np.array([delay(calm, rate) for _ in range(runs)])
        for calm, rate in ((0, 0.15), (100_000, 0.15), (0, 0.075))
    )
    return (
        f"When rejections rise from 5% to 15%, the alarm takes a median of {np.median(fast):,.0f} "
        f"rows; a rise to 7.5% takes {np.median(slow):,.0f}. Of {runs:,} calm runs of 100,000 "
        f"rows, {np.isnan(after_calm).mean():.2%} raise it."
    )


def taught(data, intent):
    """The intent is left out of training and calibration, and then taught from 20 rows."""
    fewer = without(data, [intent], head=False)
    recognizer, (rows, labels) = calibrated(fewer), fewer["test"]
    own = data["train"][0][data["train"][1] == intent]
    own = own[np.random.default_rng(intent).permutation(len(own))]
    added = copy(recognizer).add_class("new", embeddings=own[:20])
    old, new = (each.decide(embeddings=rows) for each in (recognizer, added))
    return [
        np.mean(added.decide(embeddings=np.r_[own[20:], rows[labels == -2]]).label == "new"),
        *(np.mean((each.label == labels)[labels >= 0]) for each in (old, new)),
        *(each.known[labels == -1].mean() for each in (old, new)),
    ]


def teaching(data):
    found = np.array(in_parallel(taught, ((data, at) for at in range(len(data["classes"])))))
    labelled, old, new, missed_old, missed_new = found.mean(0)
    return (
        "Each intent of banking77 in turn is left out, and taught from 20 rows. Of its other rows, "
        f"{labelled:.1%} get the new label, or {found[:, 0].min():.1%} for the worst intent. "
        f"Accuracy on the old intents goes from {old:.2%} to {new:.2%}, and missed unknowns from "
        f"{missed_old:.1%} to {missed_new:.1%}."
    )


def timing(data):
    recognizer, (rows, labels), rng = calibrated(data), data["test"], np.random.default_rng(0)
    pool, taken = rows[halves(labels, 0)[0]], []
    for size in (1000, 1_000_000):
        traffic = pool[rng.permutation(max(size, len(pool)))[:size] % len(pool)]
        for block in np.array_split(traffic, size // 10_000 + 1):
            block += 0.05 * pool.std() * rng.standard_normal(block.shape, np.float32) * (block != 0)
        start = time.perf_counter()
        copy(recognizer).adapt(embeddings=traffic, same_source=True)
        taken.append(duration(time.perf_counter() - start))
    adapted = copy(recognizer).adapt(embeddings=pool, same_source=True)
    before, after = (
        duration(seconds(lambda each=each: each.decide(embeddings=rows), repeats=20))
        for each in (recognizer, adapted)
    )
    return (
        f"On fashion, `adapt` takes {taken[0]} for 1,000 rows and {taken[1]} for a million. "
        f"Deciding {len(rows):,} rows then takes {after} instead of {before}."
    )


def main():
    sets = open_sets(options(__doc__).parse_args().data)
    kept, recovered, alarmed = in_parallel(call, zip((promise, recovery, alarms)))
    write_page(
        "traffic",
        "Learning from traffic",
        "## Adapting",
        "Half of each set's test rows are traffic, and the other half is judged. Figures are means "
        f'before → after `adapt`, over the {len(sets)} sets that it was tuned on. "At 5%" '
        'fixes the false rejections; "as served" uses the recognizer\'s own cut-off. In the '
        "last row, the unknown classes that are judged were absent from the traffic.",
        *adapting_table(sets),
        kept,
        timing(sets["fashion"]),
        "## The paper's world",
        recovered,
        "## The alarm",
        alarmed,
        "## Adding a class",
        teaching(sets["banking77"]),
        packages=("scipy",),
    )


if __name__ == "__main__":
    main()
