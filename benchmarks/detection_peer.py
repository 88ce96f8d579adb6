"""Run pytorch-ood's detectors on a folder of open sets, and write its peer-baselines.json.

python -m benchmarks.detection_peer --data FOLDER
"""

import json
import logging
import warnings
from importlib.metadata import version

import torch
from pytorch_ood import detector as ood
from sklearn.metrics import roc_auc_score

from benchmarks.harness import missed, open_sets, options

METHOD = (
    f"pytorch-ood {version('pytorch-ood')}, fitted on train, scored on test. missed = share of "
    "unknown test rows at or above the 5th percentile of the known test rows' familiarity. Default "
    "settings, except knn_1 (k=1), vim (d=D/2) and mahalanobis_unit (unit-length rows)."
)


def linear_layer(head):
    weight, bias = map(torch.from_numpy, head)
    layer = torch.nn.Linear(*weight.T.shape).requires_grad_(False)
    layer.weight[:], layer.bias[:] = weight, bias
    return layer


def outlier_scores(data):
    """Each detector's scores of the test rows, where higher means less familiar."""
    rows, labels = map(torch.from_numpy, data["train"])
    test, layer = torch.from_numpy(data["test"][0]), linear_layer(data["head"])
    unit = torch.nn.functional.normalize

    def on_logits(detector):
        return detector.predict_logits(layer(test))

    def on_embeddings(detector, prepare=lambda rows: rows):
        return detector.fit_features(prepare(rows), labels.long()).predict_features(prepare(test))

    scale = ood.SCALE(None, lambda maps: layer(maps.flatten(1)))
    return {
        "max_softmax": on_logits(ood.MaxSoftmax(None)),
        "energy": on_logits(ood.EnergyBased(None)),
        "max_logit": on_logits(ood.MaxLogit(None)),
        "entropy": on_logits(ood.Entropy(None)),
        "gen": on_logits(ood.GEN(None)),
        "mahalanobis": on_embeddings(ood.Mahalanobis(None)),
        "relative_mahalanobis": on_embeddings(ood.RMD(None)),
        "knn_50": on_embeddings(ood.KNN(None)),
        "knn_1": on_embeddings(ood.KNN(None, k=1)),
        "vim": on_embeddings(ood.ViM(None, rows.shape[1] // 2, layer.weight, layer.bias)),
        "nnguide": on_embeddings(ood.NNGuide(None, layer)),
        "fdbd": on_embeddings(ood.fDBD(None, layer)),
        "nci": on_embeddings(ood.NCI(None, layer)),
        "mahalanobis_unit": on_embeddings(ood.Mahalanobis(None), unit),
        "scale": scale.predict_feature_maps(test[:, :, None, None]),
        "react": ood.ReAct(None, layer).fit_feature_maps(rows, labels).predict_feature_maps(test),
    }


def result(scores, labels):
    """AUROC and missed unknowns. A row whose score is not a number counts as rejected."""
    familiarity = -scores.nan_to_num(torch.finfo(scores.dtype).max).double().numpy()
    return {
        "auroc": round(roc_auc_score(labels >= 0, familiarity), 4),
        "missed": round(missed(familiarity, labels), 4),
    }


def main():
    folder = options(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_grad_enabled(False)
    results = {
        name: {
            detector: result(scores, data["test"][1])
            for detector, scores in outlier_scores(data).items()
        }
        for name, data in open_sets(folder).items()
    }
    text = json.dumps({"method": METHOD, "sets": results}, indent=1)
    (folder / "peer-baselines.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
