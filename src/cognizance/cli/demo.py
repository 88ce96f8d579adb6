"""`cognizance demo`: a classifier of some handwritten digits meets the others."""

from typing import Any

from cognizance.cli import options
from cognizance.cli.output import print_json, progress_bar, say

_KNOWN = 6


def command(as_json: options.Json = False) -> None:
    """Watch a digit classifier meet digits that it never saw, with and without a recognizer."""
    with progress_bar("Training on the digits 0 to 5"):
        found = _experiment()
    if as_json:
        print_json(found)
        return
    say(f"A classifier learnt the handwritten digits 0 to 5 from {found['training_rows']} images.")
    say("Now it meets 6, 7, 8 and 9. Here is the first of each in the data:\n")
    examples = found["examples"]
    for lines in zip(*(example["picture"] for example in examples), strict=True):
        say(" " * 12 + "  ".join(lines))
    for title, cells in (
        ("really", [str(each["digit"]) for each in examples]),
        (
            "softmax",
            [f"{each['best_guess']} ({each['probability']:.0%} sure)" for each in examples],
        ),
        ("cognizance", [str(each["answer"]) for each in examples]),
    ):
        say(f"{title:<12}" + "  ".join(f"{cell:^16}" for cell in cells))
    say(f"\nOn {found['unknown_rows']} unknown and {found['known_rows']} fresh known images:\n")
    say(f"{'':<28}{'unknowns missed':>16}{'known rejected':>17}")
    for name, rates in found["rates"].items():
        say(f"{name:<28}{rates['missed']:>16.1%}{rates['false_rejection']:>17.1%}")
    say(f"\n{found['promise']}")
    say("\nTry your own data: cognizance fit --help")


def _experiment() -> dict[str, Any]:
    import numpy as np
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    from cognizance.api import Recognizer

    pixels, digits = load_digits(return_X_y=True)
    pixels = pixels.astype(np.float32)
    known = np.random.default_rng(0).permutation(np.flatnonzero(digits < _KNOWN))
    (train, held_out, test), unknown = np.split(known, [500, 850]), np.flatnonzero(digits >= _KNOWN)
    classifier = LogisticRegression(max_iter=1000).fit(pixels[train], digits[train])

    def made(scorer: str) -> Recognizer:
        head = classifier.coef_, classifier.intercept_
        fitted = Recognizer(scorer).fit(embeddings=pixels[train], labels=digits[train], head=head)
        return fitted.calibrate(embeddings=pixels[held_out])

    recognizer = made("auto")
    decisions = recognizer.decide(embeddings=pixels)
    accepted = {
        "plain softmax": np.isin(classifier.predict(pixels), classifier.classes_),
        "softmax with a threshold": made("max_softmax").decide(embeddings=pixels).known,
        "cognizance": decisions.known,
    }
    return {
        "training_rows": len(train),
        "known_rows": len(test),
        "unknown_rows": len(unknown),
        "promise": recognizer.describe()["promise"],
        "rates": {
            name: {"missed": verdict[unknown].mean(), "false_rejection": 1 - verdict[test].mean()}
            for name, verdict in accepted.items()
        },
        "examples": [
            {
                "digit": int(digits[at]),
                "best_guess": int(decisions.best_guess[at]),
                "probability": decisions.class_probability[at],
                "answer": decisions.label[at] if decisions.known[at] else "unknown",
                "picture": [
                    "".join(" .:+#"[round(value / 4)] * 2 for value in line)
                    for line in pixels[at].reshape(8, 8).tolist()
                ],
            }
            for at in unknown[np.unique(digits[unknown], return_index=True)[1]]
        ],
    }
