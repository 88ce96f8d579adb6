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
from cognizance.scorers import SCORERS, Needs

SHAPES = [(20_000, 32, 2), (5000, 2048, 20), (10_000, 256, 1000)]
"""Training rows, columns and classes of the synthetic sets."""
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


def compared(what, our_call, peer_calls, target):
    times = {name: rested(call) for name, call in peer_calls.items()}
    fastest, own = min(times, key=times.get), rested(our_call)
    ratio = f"{times[fastest] / own:.1f}x"
    return what, duration(own), f"{duration(times[fastest])} ({fastest})", ratio, target


def equation_5():
    for shape, target in ((100_000, 1000), "10x"), ((2_000_000, 10), "3x"), ((2000, 20_000), ""):
        logits = 3 * np.random.default_rng(0).standard_normal(shape, np.float32)
        recognizer, tensor = Recognizer("cognizance"), torch.from_numpy(logits)
        recognizer.calibrate(logits=logits[:100])
        peers = [({"torch.logsumexp": lambda t=tensor: torch.logsumexp(t, 1)}, target)]
        peers += [({"one plain read": tensor.max}, "0.5x")] * (shape[1] == 1000)
        for calls, goal in peers:
            what = f"Eq. 5, {shape[0]:,} x {shape[1]:,}"
            yield compared(
                what, lambda r=recognizer, a=logits: r.familiarity(logits=a), calls, goal
            )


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
    for name, calls, target in (
        ("neighbors", searches, "3x"),
        ("mahalanobis", {"pytorch-ood": lambda c=peer("mahalanobis", data): c(tensor)}, "50x"),  # noqa: B008
    ):
        recognizer = ours(name, data)[0]
        what = f"`{name}`, clinc150"
        yield compared(what, lambda r=recognizer: r.familiarity(embeddings=rows), calls, target)


def default_decide(data):
    rows = data["test"][0]
    tensor, knn, default = torch.from_numpy(rows), peer("neighbors", data), ours("auto", data)[0]
    for n, target in (len(rows), "3x"), (1, "5x"):
        calls = {"pytorch-ood, 1 neighbour": lambda n=n: knn(tensor[:n])}
        what = f"Default `decide`, clinc150, {n:,} row{'s' * (n > 1)}"
        yield compared(what, lambda n=n: default.decide(embeddings=rows[:n]), calls, target)


def default_decide_without_vnni(folder):
    """Numba reads its target once, so both sides are timed again in another process."""
    command = [sys.executable, "-m", __spec__.name, "--data", folder, "--default-decide"]
    lines = json.loads(subprocess.check_output(command, env=os.environ | WITHOUT_VNNI))
    return [[f"{what}, without VNNI", *figures] for what, *figures in lines]


def ratios(name, data):
    """The peer's time over ours, on all test rows and on one."""
    try:
        recognizer, argument, rows = ours(name, data)
    except CognizanceError:
        return "refuses"
    call = peer("neighbors" if name == "auto" else name, data)
    results = []
    for part in (rows, rows[:1]):
        own = rested(lambda part=part: recognizer.familiarity(**{argument: part}))
        results.append(rested(lambda part=part: call(torch.from_numpy(part))) / own)
    return " / ".join(f"{ratio:.{int(ratio < 20)}f}" for ratio in results)


def main():
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", help="print these scorers' ratios, and write nothing")
    parser.add_argument(
        "--default-decide", action="store_true", help="print its times as JSON, and write nothing"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    sets = {"clinc150": open_set(arguments.data / "clinc150.npz")}
    if arguments.default_decide:
        print(json.dumps(list(default_decide(sets["clinc150"]))))
        return
    sets |= {f"{d:,} columns, {k:,} classes": synthetic(n, d, k) for n, d, k in SHAPES}
    each = [
        [f"`{name}`", *(ratios(name, data) for data in sets.values())]
        for name in arguments.only or SCORERS
    ]
    if arguments.only:
        print(table(["Scorer", *sets], each))
        return
    write_page(
        "scorers",
        "Speed of the scorers",
        "Median times after a warm-up, in one process. Every library uses all cores. Our times "
        "are those of the public call, with its checks of the input; the peers check nothing.",
        table(
            ["What", "cognizance", "Fastest peer", "Ratio", "Target"],
            [
                *equation_5(),
                *clinc150(sets["clinc150"]),
                *default_decide(sets["clinc150"]),
                *default_decide_without_vnni(arguments.data),
            ],
        ),
        '"Without VNNI" is the same processor with our kernels held to AVX2, by '
        f"`{' '.join(map('='.join, WITHOUT_VNNI.items()))}`. The peer and BLAS are not held back.",
        "## Every scorer",
        "pytorch-ood's time over ours, for all test rows / for one row; the target is 2. `auto` is "
        "set against pytorch-ood's 1-neighbour detector alone. clinc150 has 5,500 test rows. The "
        "other sets are synthetic, with 1,000 test rows and "
        f"{', '.join(f'{n:,}' for n, _, _ in SHAPES)} training rows.",
        table(["Scorer", *sets], each),
        packages=("numba", "pytorch-ood", "torch", "faiss-cpu"),
    )


if __name__ == "__main__":
    main()
