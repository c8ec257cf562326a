"""Trained networks to a `Model` in memory, checked against torch."""

import json
from collections.abc import Mapping
from typing import Any

from dropneck.errors import ExportError, InferenceError, ModelError
from dropneck.model import Model
from dropneck.model.inputs import Tensor
from dropneck.model.manifest import (
    DECODER,
    ENCODER,
    EXAMPLE,
    MANIFEST,
    Manifest,
    Target,
    Task,
    digest,
    identify,
)
from dropneck_training.export.checks import check_export, self_test
from dropneck_training.export.graph import stamped
from dropneck_training.export.graphs import Networks, decoder_graph, encoder_graph


def export(
    networks: Networks, task: Task, target: Target | None, rows: Tensor, bottleneck: str = "drop"
) -> Model:
    """`rows` are raw values of the kept columns, on which onnxruntime must agree with torch."""
    vectors = self_test(networks, rows)
    graphs = {ENCODER: encoder_graph(networks, len(vectors.values[0]))}
    if networks.decoder is not None and target is not None:
        graphs[DECODER] = decoder_graph(networks.decoder, networks.code, target)
    draft = Manifest(
        model_id="",
        mode="compress" if networks.code.quantiser else "select",
        task=task,
        bottleneck=bottleneck,
        inputs=networks.inputs,
        code=networks.code,
        target=target,
        networks=digest(b"".join(graph.SerializeToString() for graph in graphs.values())),
        files={},
        scores={},
        training={},
        self_test=vectors,
    )
    model_id = identify(json.loads(draft.model_dump_json()))
    columns = json.dumps(networks.inputs.kept_names)
    files = {
        name: stamped(graph, {"model_id": model_id, "columns": columns}) for name, graph in graphs.items()
    }
    hashes = {name: digest(content) for name, content in files.items()}
    files[MANIFEST] = _stored(draft, {"model_id": model_id, "files": hashes})
    files[EXAMPLE] = (
        json.dumps({"model_id": model_id, "inputs": [networks.inputs.example()]}).encode() + b"\n"
    )
    try:
        model = Model("model", files)
        check_export(model, networks, rows)
    except (ModelError, InferenceError) as error:
        raise ExportError(f"the exported model does not work, so nothing was written: {error}") from error
    return model


def annotated(model: Model, scores: Mapping[str, float], training: Mapping[str, Any]) -> Model:
    """The same model, with what is known only once it has run. Neither enters its `model_id`."""
    manifest = _stored(model.manifest, {"scores": scores, "training": training})
    return Model(model.name, {**model.files, MANIFEST: manifest})


def _stored(manifest: Manifest, changes: Mapping[str, Any]) -> bytes:
    """One line a field: short enough to store, and plain enough to read and to diff."""
    fields = json.loads(manifest.model_copy(update=changes).model_dump_json())
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    return f"{{\n{lines}\n}}\n".encode()
