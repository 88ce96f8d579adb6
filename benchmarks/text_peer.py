"""FastEmbed and semantic-router, for `benchmarks.text`. This runs in their own environment.

As a script it prints their timings. Under Uvicorn it is the service that their user writes.
"""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from fastapi import FastAPI
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from pydantic import BaseModel
from semantic_router import IndexedRouter, Route
from semantic_router.encoders import FastEmbedEncoder

from benchmarks.harness import text_rates

EXPORTED = "Xenova/all-MiniLM-L6-v2"
FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
WORK = json.loads(Path(os.environ["PEER_WORK"]).read_bytes())

for precision, file in FILES.items():
    source = ModelSource(hf=EXPORTED)
    TextEmbedding.add_custom_model(precision, PoolingType.MEAN, True, source, 384, file)


def router_on(precision, threads=None):
    routes = [Route(name=name, utterances=texts) for name, texts in WORK["routes"].items()]
    encoder = FastEmbedEncoder(name=precision, cache_dir=WORK["cache"], threads=threads)
    return IndexedRouter(encoder, routes, confidence_threshold=0.5)


class Texts(BaseModel):
    texts: list[str]


def service():
    app, router = FastAPI(), router_on("int8", threads=1)

    @app.post("/decide")
    async def decide(rows: Texts):
        choices = [await router.acall(text) for text in rows.texts]
        return {"decisions": [{"label": c.name, "score": c.confidence} for c in choices]}

    return app


def timings(precision):
    model, router = TextEmbedding(precision, WORK["cache"]), router_on(precision)
    return {
        # Its default of 256 texts a batch pads more, and is slower.
        f"FastEmbed, {precision}": text_rates(
            WORK, lambda texts: list(model.embed(texts, batch_size=32))
        ),
        # `evaluate` is its only public call that embeds queries in batches.
        f"semantic-router on FastEmbed, {precision}": text_rates(
            WORK, lambda texts: router.evaluate(texts, [None] * len(texts)), router
        ),
    }


if __name__ == "__main__":
    found = {name: rates for each in FILES for name, rates in timings(each).items()}
    versions = ", ".join(f"{name} {version(name)}" for name in ("fastembed", "semantic-router"))
    json.dump({"rates": found, "versions": versions}, sys.stdout)
