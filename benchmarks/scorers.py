"""Each scorer, and the default `decide`, against pytorch-ood, PyTorch and Faiss."""

import json
import logging
import os
import subprocess
import sys
import time
import warnings

import faiss
import numpy as np
import torch
from pytorch_ood import detector as ood

from benchmarks.detection_peer import linear_layer
from benchmarks.harness import duration, open_set, options, seconds, synthetic, table, write_page
from cognizance import CognizanceError, Recognizer
from cognizance.scorers import Needs

SHAPES = [(20_000, 32, 2), (5000, 2048, 20), (10_000, 256, 1000)]
"""Training rows, columns and classes of the synthetic sets."""
FAMILIES = [
    ("auto",),
    ("cognizance", "max_softmax", "max_logit", "entropy", "gen"),
    ("mahalanobis", "relative_mahalanobis"),
    ("neighbors", "nnguide"),
    ("vim", "fdbd", "nci", "react", "scale"),
]
WITHOUT_VNNI = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def rested(call, **limits):
    # The peers' thread pools spin for a while after their work, which would slow the next timing.
    time.sleep(0.15)
    return seconds(call, **{"repeats": 15, "budget": 0.7} | limits)


def peer(name, data):
    """pytorch-ood's detector at this scorer's settings: its fit, and its call on a tensor."""
    rows, labels = map(torch.from_numpy, data["train"])
    layer = linear_layer(data["head"])
    weight, bias = layer.weight, layer.bias
    detector = {
        "cognizance": lambda: ood.EnergyBased(None),
        "max_softmax": lambda: ood.MaxSoftmax(None),
        "max_logit": lambda: ood.MaxLogit(None),
        "entropy": lambda: ood.Entropy(None),
        "gen": lambda: ood.GEN(None, M=min(100, len(bias))),
        "mahalanobis": lambda: ood.Mahalanobis(None),
        "relative_mahalanobis": lambda: ood.RMD(None),
        "neighbors": lambda: ood.KNN(None, k=1),
        "vim": lambda: ood.ViM(None, rows.shape[1] // 2, weight, bias),
        "nnguide": lambda: ood.NNGuide(None, layer),
        "fdbd": lambda: ood.fDBD(None, layer),
        "nci": lambda: ood.NCI(None, layer),
        "react": lambda: ood.ReAct(None, layer),
        "scale": lambda: ood.SCALE(None, lambda maps: layer(maps.flatten(1)), 0.85),
    }[name]()
    if hasattr(detector, "predict_logits"):
        return detector.predict_logits
    if name == "scale":
        return lambda rows: detector.predict_feature_maps(rows[:, :, None, None])
    if name == "react":
        return detector.fit_feature_maps(rows, labels).predict_feature_maps
    return detector.fit_features(rows, labels.long()).predict_features


def ours(name, data):
    recognizer = Recognizer(name)
    if name == "auto" or Needs.EMBEDDINGS in recognizer.scorer.needs:
        recognizer.fit(embeddings=data["train"][0], labels=data["train"][1], head=data["head"])
        return recognizer.calibrate(embeddings=data["cal"][0]), "embeddings", data["test"][0]
    logits = [data[part][0] @ data["head"][0].T + data["head"][1] for part in ("cal", "test")]
    return recognizer.calibrate(logits=logits[0]), "logits", logits[1]


def compared(what, our_call, peer_calls):
    times = {name: rested(call) for name, call in peer_calls.items()}
    fastest, own = min(times, key=times.get), rested(our_call)
    return what, duration(own), f"{fastest}, {duration(times[fastest])}"


def equation_5(n_rows, n_classes, *, floor=False):
    logits = 3 * np.random.default_rng(0).standard_normal((n_rows, n_classes), np.float32)
    recognizer, tensor = Recognizer("cognizance"), torch.from_numpy(logits)
    recognizer.calibrate(logits=logits[:100])
    what, own, theirs = compared(
        f"Eq. 5, {n_rows:,} x {n_classes:,}",
        lambda: recognizer.familiarity(logits=logits),
        {"torch.logsumexp": lambda: torch.logsumexp(tensor, 1)},
    )
    if floor:
        theirs += f"; a bare read, {duration(rested(tensor.max))}"
    return what, own, theirs


def clinc150(data):
    rows = data["test"][0]
    tensor, knn = torch.from_numpy(rows), peer("neighbors", data)
    references = torch.nn.functional.normalize(torch.from_numpy(data["train"][0]))
    flat = faiss.IndexFlatIP(rows.shape[1])
    flat.add(references.numpy())
    searches = {
        "Faiss": lambda: flat.search(rows, 1),
        "PyTorch": lambda: [(part @ references.T).amax(1) for part in tensor.split(512)],
        "pytorch-ood": lambda: knn(tensor),
    }
    mahalanobis = peer("mahalanobis", data)
    peers = {"neighbors": searches, "mahalanobis": {"pytorch-ood": lambda: mahalanobis(tensor)}}
    for name, calls in peers.items():
        recognizer = ours(name, data)[0]
        what = f"`{name}`, {len(rows):,} rows"
        yield compared(what, lambda r=recognizer: r.familiarity(embeddings=rows), calls)


def default_decide(data):
    rows = data["test"][0]
    tensor, knn, default = torch.from_numpy(rows), peer("neighbors", data), ours("auto", data)[0]
    for n in len(rows), 1:
        calls = {"pytorch-ood": lambda n=n: knn(tensor[:n])}
        what = f"`decide`, {n:,} row{'s' * (n > 1)}"
        yield compared(what, lambda n=n: default.decide(embeddings=rows[:n]), calls)


def default_decide_without_vnni(folder):
    """Numba reads its target once, so both sides are timed again in another process."""
    command = [sys.executable, "-m", __spec__.name, "--data", folder, "--default-decide"]
    lines = json.loads(subprocess.check_output(command, env=os.environ | WITHOUT_VNNI))
    return [[f"{what}, AVX2", *figures] for what, *figures in lines]


def ratios(name, data):
    """The peer's time over ours, on all test rows and on one, or NaN if it refuses the set."""
    try:
        recognizer, argument, rows = ours(name, data)
    except CognizanceError:
        return [np.nan, np.nan]
    call = peer("neighbors" if name == "auto" else name, data)
    results = []
    for part in (rows, rows[:1]):
        own = rested(lambda part=part: recognizer.familiarity(**{argument: part}))
        results.append(rested(lambda part=part: call(torch.from_numpy(part))) / own)
    return results


def family_line(names, sets):
    found = np.array([ratios(name, data) for name in names for data in sets])
    ranges = zip(np.nanmin(found, 0), np.nanmax(found, 0), strict=True)
    cells = (" to ".join(f"{end:.{int(end < 20)}f}" for end in ends) for ends in ranges)
    return [", ".join(f"`{name}`" for name in names), *cells]


def main():
    parser = options(__doc__)
    parser.add_argument(
        "--default-decide", action="store_true", help="print its times as JSON, and write nothing"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    data = open_set(arguments.data / "clinc150.npz")
    if arguments.default_decide:
        print(json.dumps(list(default_decide(data))))
        return
    sets = [data, *(synthetic(*shape) for shape in SHAPES)]
    _, widths, classes = np.transpose(SHAPES)
    write_page(
        "scorers",
        "Speed of the scorers",
        "These are median times on all cores, on clinc150 or, for Eq. 5, random logits. Ours "
        "include the checks of the input; the peers check nothing. `decide` uses `auto`, whose "
        'peer is the 1-neighbour detector. "AVX2" denies VNNI to our kernels alone.',
        table(
            ["What", "cognizance", "Fastest peer"],
            [
                *default_decide(data),
                *default_decide_without_vnni(arguments.data),
                *clinc150(data),
                equation_5(100_000, 1000, floor=True),
                equation_5(2_000_000, 10),
            ],
        ),
        "## Every scorer",
        "The table gives pytorch-ood's time over ours, so below 1 is a loss. Ranges cover clinc150 "
        f"and synthetic sets of up to {widths.max():,} columns or {classes.max():,} classes.",
        table(["Scorers", "In bulk", "One row"], [family_line(each, sets) for each in FAMILIES]),
        packages=("numba", "pytorch-ood", "torch", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
