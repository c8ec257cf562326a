"""Manifests of older formats, rewritten in memory as the current one. Each step goes up by one format."""

from collections.abc import Callable, Mapping
from typing import Any

Stored = Mapping[str, Any]


def migrated(stored: Stored) -> Stored:
    """A field that is missing or has the wrong type raises whatever Python does for it."""
    for version, step in _STEPS.items():
        if stored["format_version"] <= version:
            stored = {**step(stored), "format_version": stored["format_version"]}
    return stored


def _from_format_1(old: Stored) -> Stored:
    """Format 1 had one optional `target` in place of `heads`, and one layout for every code."""
    target, code, test = old["target"], old["code"], dict(old["self_test"])
    head_test = {"outputs": test.pop("outputs"), "spread": test.pop("spread")}
    heads = [{"kind": old["task"], "name": target["name"]}] if target else []
    if target and target["classes"]:
        heads[0]["classes"] = target["classes"]
    return {
        **{name: old[name] for name in ("model_id", "inputs", "networks", "files", "scores", "training")},
        "encoder": {"bottleneck": old["bottleneck"]},
        "code": {**code, "kind": "scalar" if code["quantiser"] else "float"},
        "heads": heads,
        "self_test": {**test, "heads": [head_test] if target else []},
    }


def _from_format_2(old: Stored) -> Stored:
    """In format 2 no two models shared a code, so a model's id also identifies its code."""
    training = dict(old.get("training", {}))
    training["findings"] = [{"code": "uncoded", "message": note} for note in training.pop("notes", ())]
    inputs = _inputs_from_format_2(old["inputs"])
    return {**old, "code_id": old["model_id"], "inputs": inputs, "training": training}


def _inputs_from_format_2(old: Stored) -> Stored:
    """Format 2 described every input as columns: an array by one for each value, and a text by its vector."""
    kept, dtype = old["kept"], old["dtype"]
    if old["source"] == "table":
        return {"blocks": [{"kind": "columns", "columns": kept, "dtype": dtype}], "columns": old["names"]}
    positions = [int(column["name"].removeprefix("x")) for column in kept]
    block = {
        "kind": "vector",
        "name": old.get("vector"),
        "dtype": dtype,
        "shape": old.get("shape") or [len(old["names"])],
        "positions": None if positions == list(range(len(old["names"]))) else positions,
        "ranges": {field: [column[field] for column in kept] for field in ("low", "high", "typical")},
    }
    if old.get("embedder"):
        embedder = dict(old["embedder"])
        block = {"kind": "text", "name": embedder.pop("column"), "embedder": embedder, "vector": block}
    return {"blocks": [block]}


_STEPS: dict[int, Callable[[Stored], Stored]] = {1: _from_format_1, 2: _from_format_2}
