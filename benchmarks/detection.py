"""How many unknowns `auto` misses, against pytorch-ood's recorded results.

Each of the three folders holds .npz sets and the peer-baselines.json that `detection_peer` writes.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import missed, open_sets, options, table, write_page
from cognizance import Recognizer, scorers

PEER_SETTINGS = {
    **{name: name for name in ("max_softmax", "max_logit", "entropy")},
    "energy": "cognizance",
    "gen": scorers.Gen(top=10**6),
    "mahalanobis": "mahalanobis",
    "mahalanobis_unit": scorers.Mahalanobis(unit=True),
    "relative_mahalanobis": "relative_mahalanobis",
    "knn_1": scorers.Neighbors(k=1),
    "knn_50": scorers.Neighbors(k=50),
    **{name: name for name in ("vim", "nnguide", "fdbd", "nci", "react")},
    "scale": scorers.Scale(top=0.35),
}
FEW_ROWS = 50
CREDITS = (
    "The data keep their makers' terms, given here as their packages state them: MultiWOZ "
    "(Budzianowski et al.) and CrossWOZ (Zhu et al.), with acts from ConvLab, Apache; ICD-10 "
    "(WHO), in a CC0 package; KLettres (KDE), GPL; NPS Chat (Forsyth and Martell), non-commercial; "
    "Openclipart, public domain; Reuters-21578, Distribution 1.0 (UCI KDD Archive), research only; "
    "WordNet (Princeton), its own licence. None is stated for MNIST (LeCun et al.), ORL (AT&T "
    "Laboratories Cambridge), PenDigits (Alpaydin and Alimoglu) or TREC (Li and Roth)."
)


def read(folder):
    """A folder's sets, each with the peer's results under "peer"."""
    peer = json.loads((folder / "peer-baselines.json").read_text())["sets"]
    return {name: data | {"peer": peer[name]} for name, data in open_sets(folder).items()}


def fitted(scorer, data):
    rows, labels = data["train"]
    return Recognizer(scorer).fit(embeddings=rows, labels=labels, head=data["head"])


# Ways to use `auto`: a set -> the decisions on its test rows.


def given_head(data, n_calibration=None):
    recognizer = fitted("auto", data).calibrate(embeddings=data["cal"][0][:n_calibration])
    return recognizer.decide(embeddings=data["test"][0])


def own_head(data):
    rows, labels = data["train"]
    recognizer = Recognizer().fit_calibrate(embeddings=rows, labels=labels)
    return recognizer.decide(embeddings=data["test"][0])


def logits_alone(data):
    weight, bias = data["head"]
    calibration, test = (data[part][0] @ weight.T + bias for part in ("cal", "test"))
    return Recognizer().calibrate(logits=calibration).decide(logits=test)


def rates(way, sets):
    """A row for each set: missed at 5%, then the two rates at the recognizer's own cut-off."""
    rows = {}
    for name, data in sets.items():
        decisions, labels = way(data), data["test"][1]
        rows[name] = {
            "missed": missed(decisions.familiarity, labels),
            "served_rejected": np.mean(~decisions.known[labels >= 0]),
            "served_missed": np.mean(decisions.known[labels < 0]),
        }
    return pd.DataFrame(rows).T


def peer_missed(sets):
    """A row for each set, and a column for each of the peer's detectors."""
    return pd.DataFrame(
        {name: pd.DataFrame(data["peer"]).loc["missed"] for name, data in sets.items()}
    ).T


def figures(values):
    return [f"{value:.3f}" for value in values]


def held_out(sets, earlier):
    results = {
        "Given head": rates(given_head, sets),
        "Own head": rates(own_head, sets),
        f"Given head, {FEW_ROWS} calibration rows": rates(
            lambda data: given_head(data, FEW_ROWS), sets
        ),
        "Logits alone": rates(logits_alone, sets),
    }
    peer = peer_missed(sets)
    single, chosen = peer.mean().idxmin(), peer_missed(earlier).mean().idxmin()
    columns = pd.DataFrame(
        {
            **{way: results[way].missed for way in ("Given head", "Own head")},
            f"Peer's `{single}`": peer[single],
            "Peer's best": peer.min(axis=1),
        }
    )
    rows = [
        [*name.partition("_")[::2], f"{len(sets[name]['train'][1]):,}", *figures(row)]
        for name, row in columns.iterrows()
    ]
    served = [
        [way, *figures(result[["served_rejected", "served_missed"]].mean())]
        for way, result in results.items()
    ]
    worst = results["Own head"].served_rejected.filter(like="_MLP")
    return [
        "## Held-out sets",
        "These had no part in the design of `auto`. It is given the set's softmax head and "
        "calibration rows, or trains its own head by `fit_calibrate` on the training rows alone. "
        f"`{single}` is the peer's best detector on average. Both peer columns take hindsight: "
        f"`{chosen}`, its best on the development sets, misses {peer[chosen].mean():.3f} here.",
        table(
            ["Source", "Encoder", "Training rows", *columns],
            [*rows, ["**Mean**", "", "", *figures(columns.mean())]],
        ),
        "## As served",
        "The default cut-off promises at most 5% false rejections with 90% confidence, so it errs "
        "towards accepting. Means over the same sets:",
        table(["`auto`", "Known rejected", "Missed"], served),
        "With its own head, it cross-validates rows that the MLPs were trained on, which the "
        f"promise does not cover: on {worst.idxmax()} it rejects {worst.max():.0%}. That cut-off's "
        "correction for equal classes was chosen on draws from nine of these sets, among others.",
    ]


def development(sets):
    ours, peer = rates(given_head, sets).missed, peer_missed(sets)
    loss = ours - peer.min(axis=1)
    return (
        f"On the {len(sets)} sets that it was designed on, `auto` misses {ours.mean():.3f} with "
        f"the given head. The peer's `{peer.mean().idxmin()}` misses {peer.mean().min():.3f}, and "
        f"its best for each set {peer.min(axis=1).mean():.3f}. At worst, `auto` misses "
        f"{loss.max():.3f} more than that best, on {loss.idxmax()}."
    )


def agreement(sets):
    gaps = dict.fromkeys(PEER_SETTINGS, 0.0)
    for data in sets.values():
        rows, labels = data["test"]
        for detector, scorer in PEER_SETTINGS.items():
            if detector == "scale" and rows.min() < 0:
                continue  # it refuses negative values
            auroc = roc_auc_score(labels >= 0, fitted(scorer, data).familiarity(embeddings=rows))
            gaps[detector] = max(gaps[detector], abs(auroc - data["peer"][detector]["auroc"]))
    gen = gaps.pop("gen")
    return (
        f"On {len(sets)} of them, the named scorers' AUROC is within {max(gaps.values()):.4f} of "
        f"the peer's at equal settings, except `gen` ({gen:.3f}), whose probabilities the peer "
        "clamps."
    )


def main():
    parser = options(__doc__)
    parser.add_argument("--further", type=Path, required=True, help="output of further_sets")
    parser.add_argument("--held-out", type=Path, required=True, help="output of held_out_sets")
    paths = parser.parse_args()
    first = read(paths.data)
    earlier = first | read(paths.further)
    on_development = development(earlier), agreement(first)
    write_page(
        "detection",
        "Unknowns missed",
        "The share of unknown test rows accepted at the cut-off that rejects 5% of known ones; "
        f"lower is better. The peer is pytorch-ood 0.4.0, with {len(PEER_SETTINGS)} detectors. "
        "Each set is one draw of known classes, so a few hundredths mean little.",
        *held_out(read(paths.held_out), earlier),
        "## Development sets",
        " ".join(on_development),
        "## Method and credits",
        "`benchmarks.held_out_sets` names the packages to unpack, drops exact copies, and draws "
        "known classes; the others are unknown. Encoders are frozen, under a logistic head; an MLP "
        "is trained for the task. Sets with accuracy under 0.7, or under 150 known or unknown test "
        "rows (100 for faces), are left out. `benchmarks.further_sets` makes 25 development sets "
        "from [the other six](README.md), mlbench and scikit-learn's digits. "
        "`benchmarks.detection_peer` runs the peer.",
        CREDITS,
        packages=("scikit-learn",),
        more=" --further FURTHER --held-out HELD_OUT",
    )


if __name__ == "__main__":
    main()
