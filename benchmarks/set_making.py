"""The classifiers behind the open sets, and the division of labelled rows into such a set."""

import zlib
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

PARTS = "train", "cal", "test"
SMALLEST_KNOWN_CLASS = 20
GREY_28 = 1, 28, 28

# Classifiers: (rows, training labels) -> (embeddings, weight, bias). Training rows come first.


def logistic(rows, labels, encode=lambda rows, _: rows):
    rows = np.asarray(encode(rows, len(labels)), np.float64)
    train = rows[: len(labels)]
    mean, spread = train.mean(0), np.sqrt(train.var(0).mean())
    model = LogisticRegression(max_iter=500).fit((train - mean) / spread, labels)
    weight = model.coef_ / spread
    return rows, weight, model.intercept_ - weight @ mean


def network(body, rows, labels, steps=800, decay=0.01):
    train = rows[: len(labels)]
    x = torch.tensor((rows - train.mean(0)) / (train.std(0) + 0.1 * train.std(0).mean())).float()
    y, body = torch.tensor(labels), body(x.shape[1])
    head = nn.Linear(body(x[:2]).shape[1], labels.max() + 1)
    model = nn.Sequential(body, head)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for batch in torch.randint(len(y), (steps, 64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return body.eval()(x).numpy(), head.weight.numpy(force=True), head.bias.numpy(force=True)


def mlp(activation, *widths, norm=False):
    def body(columns):
        layers = []
        for before, after in pairwise((columns, *widths)):
            layers += [nn.Linear(before, after), activation()]
        return nn.Sequential(*layers, *[nn.LayerNorm(widths[-1])] * norm)

    return partial(network, body)


def cnn(*, pooled):
    def block(before, after):
        return nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()

    def body(columns):
        side = int(columns**0.5)
        front = nn.Unflatten(1, (1, side, side)), *block(1, 16), *block(16, 32)
        if pooled:
            return nn.Sequential(*front, *block(32, 64), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return nn.Sequential(*front, nn.Flatten(), nn.LazyLinear(96), nn.ReLU())

    return partial(network, body, steps=500)


def tfidf(texts, n_train):
    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True)
    return (
        make_pipeline(words, TruncatedSVD(128, random_state=0))
        .fit(texts[:n_train])
        .transform(texts)
    )


def word_network(texts, labels):
    counts = CountVectorizer(binary=True).fit(texts[: len(labels)]).transform(texts).toarray()
    return mlp(nn.ReLU, 128)(counts, labels, steps=400)


def sentences(name, prefix, texts, _):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name).encode([prefix + text for text in texts], batch_size=128)


def images(name, shape, side, rows, _):
    """A vision model's output for flattened pictures of `shape`, resized to `side` pixels."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name).eval()
    x = torch.tensor((rows - 0.45) / 0.225).float().reshape(-1, *shape).expand(-1, 3, -1, -1)
    with torch.no_grad():
        batches = (nn.functional.interpolate(part, side, mode="bilinear") for part in x.split(100))
        return torch.cat([model(batch).pooler_output.flatten(1) for batch in batches]).numpy()


def frozen(encode, *settings):
    return partial(logistic, encode=partial(encode, *settings))


e5 = frozen(sentences, "intfloat/e5-small-v2", "query: ")


def dinov2(shape, side):
    return frozen(images, "facebook/dinov2-small", shape, side)


def resnet50(shape, side):
    return frozen(images, "microsoft/resnet-50", shape, side)


class Each(int):
    """A number of training rows for each class, rather than for all classes together."""


def place_in_class(labels):
    """How many earlier rows have each row's label."""
    return pd.Series(labels).groupby(labels).cumcount().to_numpy()


def make(name, rows, labels, classifier, n_classes, n_train, n_other):
    """The arrays of one set. Its known classes and splits are drawn once, seeded by its name."""
    seed = zlib.crc32(name.encode())
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    names, counts = np.unique(labels, return_counts=True)
    smallest = 2 * n_train if isinstance(n_train, Each) else SMALLEST_KNOWN_CLASS
    classes = np.sort(rng.choice(names[counts >= smallest], n_classes, replace=False))
    index = np.where(np.isin(labels, classes), np.searchsorted(classes, labels), -1)
    known, unknown = (rng.permutation(np.flatnonzero(side)) for side in (index >= 0, index < 0))
    if isinstance(n_train, Each):
        first = place_in_class(index[known]) < n_train
        # Rows left over from a large class stand early, so they are shuffled again.
        train, rest = known[first], rng.permutation(known[~first])
    else:
        train, rest = np.split(known, [min(n_train, len(known) // 2)])
    cal, test = (half[:n_other] for half in np.array_split(rest, 2))
    parts = train, cal, np.concatenate([test, unknown[:n_other]])
    embeddings, weight, bias = classifier(rows[np.concatenate(parts)], index[train])
    arrays = {"classes": classes.astype(str), "head_weight": weight, "head_bias": bias}
    pieces = np.split(embeddings.astype(np.float32), np.cumsum([len(train), len(cal)]))
    for part, chosen, piece in zip(PARTS, parts, pieces, strict=True):
        arrays |= {f"{part}_embeddings": piece, f"{part}_labels": index[chosen]}
    return arrays
