"""Writing the replies of `/encode` and `/predict`, in JSON or .npy."""

import base64
import re
from functools import lru_cache

import msgspec
import orjson

from dropneck.model import Runtime
from dropneck.model.preprocessing import Notice
from dropneck.server.call import JSON, Reply, json_reply
from dropneck.server.served import Output, Results
from dropneck.server.wire import npy

_WEIGHT = re.compile(rb";\s*q=([01](?:\.[0-9]*)?)")


@lru_cache(maxsize=64)
def prefers_npy(accept: bytes) -> bool:
    weights = {}
    for choice in accept.lower().split(b","):
        weight = _WEIGHT.search(choice)
        weights[choice.partition(b";")[0].strip()] = float(weight[1]) if weight else 1.0
    return weights.get(npy.MEDIA_TYPE, 0) > weights.get(JSON, 0)


def as_json(model: Runtime, output: Output, notices: list[Notice], results: Results) -> Reply:
    content: dict[str, object] = {"model": model.name, "model_id": model.model_id}
    if output == "float":
        content["codes"] = results[0]
    elif output == "packed":
        content["codes"] = [base64.b64encode(code.data).decode() for code in results[0]]
    elif model.heads[0].classes is None:
        content["predictions"] = model.heads[0].predictions(results[0]).predictions
    else:
        content["predictions"] = labels_as_json(model.heads[0].predictions(results[0]).predictions.tolist())
        content["classes"] = labels_as_json(model.heads[0].classes)
        content["probabilities"] = results[0]
    if notices:
        content["warnings"] = [notice.model_dump() for notice in notices]
    return json_reply(content)


def as_npy(model: Runtime, output: Output, notices: list[Notice], results: Results) -> Reply:
    is_amount = output == "decoded" and model.heads[0].classes is None
    headers = [
        (b"content-type", npy.MEDIA_TYPE),
        (b"x-model-id", model.model_id.encode()),
        (b"x-warning-count", b"%d" % len(notices)),
    ]
    return Reply(
        npy.write_npy(model.heads[0].predictions(results[0]).predictions if is_amount else results[0]),
        headers,
    )


def labels_as_json(labels: object) -> orjson.Fragment:
    """orjson itself refuses a label that is an integer beyond 64 bits."""
    return orjson.Fragment(msgspec.json.encode(labels))
