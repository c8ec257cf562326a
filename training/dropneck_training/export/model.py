"""Trained networks to a model in memory: ONNX graphs that are checked against torch, and a manifest."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import nn

from dropneck import Model
from dropneck.errors import ExportError, InferenceError, ModelError
from dropneck.model.codes import Code
from dropneck.model.columns import Column, RangedColumn, level_count
from dropneck.model.folder import DECODER, DETECTOR, ENCODER, EXAMPLE, MANIFEST, SPREAD, digest
from dropneck.model.inputs import Array, Inputs
from dropneck.model.inputs.vector import MAX_RANGES
from dropneck.model.manifest import (
    Encoder,
    HeadTest,
    Manifest,
    SelfTest,
    Training,
    identify,
    repeated_to_width,
    short_hash,
)
from dropneck.model.runtime import as_near
from dropneck.model.session import agree
from dropneck_training.embedders.frozen import FrozenEmbedder
from dropneck_training.nn.graph import Graph, Networks, port, stamped

BATCH_SIZES = (1, 2, 7, 1000)
_SELF_TEST_ROWS = 3


def export(
    networks: Networks, rows: Array, bottleneck: str = "drop", embedder: FrozenEmbedder | None = None
) -> Model:
    """`rows` are raw values of the features, on which onnxruntime must agree with torch."""
    vectors, inputs = _self_test(networks, rows), networks.inputs
    graphs = {ENCODER: encoder_graph(networks, len(vectors.values[0]))}
    if networks.heads:
        graphs[DECODER] = _decoder_graph(networks)
    if networks.spreads:
        graphs[SPREAD] = _spread_graph(networks)
    draft = Manifest(
        model_id="",
        code_id=_code_id(inputs, networks.code, graphs),
        inputs=inputs,
        encoder=Encoder(bottleneck=bottleneck, integer=networks.integer),
        code=networks.code,
        heads=tuple(networks.heads),
        networks=_digest(graphs.values()),
        files={},
        self_test=vectors,
    )
    if networks.detector:  # it has no say in a code or its meaning, and so none in the ids
        graphs[DETECTOR] = _detector_graph(networks.detector, inputs)
    model_id = identify(json.loads(draft.model_dump_json()))
    metadata = {"model_id": model_id, "code_id": draft.code_id, "columns": json.dumps(inputs.feature_names)}
    files = {name: stamped(graph, metadata) for name, graph in graphs.items()}
    hashes = {name: digest(content) for name, content in files.items()}
    files |= embedder.files if embedder else {}
    files[MANIFEST] = _stored(draft, {"model_id": model_id, "files": hashes})
    files[EXAMPLE] = json.dumps({"model_id": model_id, "inputs": [inputs.example()]}).encode() + b"\n"
    try:
        model = Model("model", files)
        _check(model, networks, rows)
    except (ModelError, InferenceError) as error:
        raise ExportError(f"the exported model does not work, so nothing was written: {error}") from error
    return model


def annotated(model: Model, scores: Mapping[str, float], training: Training) -> Model:
    """The same model, with what is known only once it has run. Neither enters its `model_id`."""
    manifest = _stored(model.manifest, {"scores": scores, "training": training})
    return Model(model.name, {**model.files, MANIFEST: manifest})


def _code_id(inputs: Inputs, code: Code, graphs: Mapping[str, onnx.ModelProto]) -> str:
    """The decoder counts only where it makes the float code, as it does from codebooks."""
    names = [ENCODER, DECODER] if code.decoded_from == "packed" else [ENCODER]
    records = [record.model_dump(mode="json") for record in (inputs, code)]
    return short_hash([*records, _digest(graphs[name] for name in names)])


def _digest(graphs: Iterable[onnx.ModelProto]) -> str:
    return digest(b"".join(graph.SerializeToString() for graph in graphs))


def _stored(manifest: Manifest, changes: Mapping[str, Any]) -> bytes:
    """One line a field: short enough to store, and plain enough to read and to diff."""
    fields = json.loads(manifest.model_copy(update=changes).model_dump_json())
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    return f"{{\n{lines}\n}}\n".encode()


def encoder_graph(networks: Networks, values_width: int) -> onnx.ModelProto:
    inputs, code, graph = networks.inputs, networks.code, Graph()
    source = port("inputs", inputs.dtype, inputs.width)
    values = graph.module(networks.encoder, source.name)
    if networks.quantiser is None:
        return graph.finish("encoder", source, [(values, port("codes", np.float32, code.dims))])
    packed = levels = graph.module(networks.quantiser, values)
    outputs = []
    if code.quantiser:
        codes = graph.op("Add", graph.op("Mul", levels, code.quantiser.step), code.quantiser.low)
        outputs.append((codes, port("codes", np.float32, code.dims)))
        packed = _pack(graph, levels, code)
    outputs += [
        (packed, port("packed", np.uint8, code.bytes)),
        (values, port("unquantised", np.float32, values_width)),
    ]
    return graph.finish("encoder", source, outputs)


def _decoder_graph(networks: Networks) -> onnx.ModelProto:
    ports = {
        "float": port("codes", np.float32, networks.code.dims),
        "packed": port("packed", np.uint8, "bytes"),
    }
    graph, source = Graph(), ports[networks.code.decoded_from]
    outputs = [
        (graph.module(module, source.name), port(head.output, head.dtype, head.width))
        for head, module in networks.heads.items()
    ]
    for name, module in networks.taps.items():
        outputs.append((graph.module(module, source.name), port(name, np.float32, networks.code.dims)))
    return graph.finish("decoder", source, outputs)


def _detector_graph(detector: nn.Module, inputs: Inputs) -> onnx.ModelProto:
    graph, source = Graph(), port("inputs", inputs.dtype, inputs.width)
    return graph.finish("detector", source, [(graph.module(detector, source.name), port("passed", bool, 2))])


def _spread_graph(networks: Networks) -> onnx.ModelProto:
    regressions = sum(head.kind == "regress" for head in networks.heads)
    graph, source = Graph(), port("codes_and_predictions", np.float64, networks.code.dims + regressions)
    outputs = [
        (graph.module(module, source.name), port(name, np.float64, 2))
        for name, module in networks.spreads.items()
    ]
    return graph.finish("spread", source, outputs)


def _pack(graph: Graph, levels: str, code: Code) -> str:
    """Levels to bytes as matrix products, which are exact on integers this small and run on any device.

    A level starts in one byte, shifted by its offset there. Bits past that byte's end move to the next.
    """
    if code.is_signed:
        return graph.cast(graph.op("Mod", graph.op("Add", levels, 128.0), 256.0, fmod=1), np.uint8)
    each = np.arange(code.dims)
    byte, offset = np.divmod(each * code.bits, 8)
    place = np.zeros((code.dims, code.bytes), np.float32)
    place[each, byte] = 2.0**offset
    total = graph.op("MatMul", levels, place)
    if (spills := offset + code.bits > 8).any():
        carry = np.zeros_like(place)
        carry[each[spills], byte[spills]] = -256
        carry[each[spills], byte[spills] + 1] = 1
        overflow = graph.op("Floor", graph.op("Mul", levels, (2.0 ** (offset - 8)).astype(np.float32)))
        total = graph.op("Add", total, graph.op("MatMul", overflow, carry))
    return graph.cast(total, np.uint8)


def _self_test(networks: Networks, real_rows: Array) -> SelfTest:
    """Torch's results on rows drawn at random within each column's range, so that no real row is stored."""
    inputs, random = networks.inputs, np.random.default_rng(0)
    cells = [_synthetic(column, random) for column in inputs.features[:MAX_RANGES]]
    rows = np.stack(cells, axis=1).astype(inputs.dtype)
    values = _run(networks.encoder, repeated_to_width(rows, inputs.width))
    codes, real_codes = _codes(networks, values), _codes(networks, _run(networks.encoder, real_rows))
    predicted = [_run(module, codes) for head, module in networks.heads.items() if head.kind == "regress"]
    spreads = {
        name: _run(module, np.hstack([codes, *predicted])).tolist()
        for name, module in networks.spreads.items()
    }
    return SelfTest(
        inputs=[[None if np.isnan(cell) else cell for cell in row] for row in rows.tolist()],
        values=values.tolist(),
        codes=codes.tolist(),
        heads=[
            HeadTest(
                outputs=_run(module, codes).tolist(),
                spread=max(1, float(f"{_run(module, real_codes).std(dtype=np.float64):.2g}")),
                intervals=spreads.get(head.output, []),
            )
            for head, module in networks.heads.items()
        ],
    )


def _check(model: Model, networks: Networks, rows: Array) -> None:
    """Compare each stage on the same input, so that a value between two levels raises no false alarm."""
    for size in BATCH_SIZES:
        batch = rows[np.arange(size) % len(rows)]
        values = model.unquantised(batch)
        codes, *outputs = model.run(model.plan(model.code.decoded_from, predicts=bool(model.heads)), batch)
        stages = {"encoder": agree(values, _run(networks.encoder, batch))}
        if model.code.decoded_from == "packed":
            (rebuild,) = networks.heads.values()
            stages["search"] = as_near(outputs[0], _run(rebuild, _codes(networks, values)), values)
        elif networks.quantiser is not None:
            unpacked = model.code.unpack(model.run(model.plan("packed"), batch)[0])
            stages["quantiser"] = agree(codes, _codes(networks, values)) and np.array_equal(codes, unpacked)
        for (head, module), found, test in zip(
            networks.heads.items(), outputs, model.manifest.self_test.heads, strict=True
        ):
            stages[f"head {head.name!r}"] = agree(found, _run(module, codes), test.spread)
        for stage, same in stages.items():
            if not same:
                raise ExportError(
                    f"onnxruntime and torch disagree on the {stage} at batch size {size}; nothing was written"
                )


def _synthetic(column: Column, random: np.random.Generator) -> NDArray[np.float64]:
    if isinstance(column, RangedColumn):
        cells = (
            column.typical + (random.uniform(column.low, column.high, _SELF_TEST_ROWS) - column.typical) / 4
        )
    else:
        cells = random.integers(level_count(column) - column.has_gaps, size=_SELF_TEST_ROWS).astype(
            np.float64
        )
    if column.has_gaps:
        cells[-1] = np.nan
    return cells


def _codes(networks: Networks, values: NDArray[Any]) -> NDArray[Any]:
    """What the decoder takes."""
    levels = values if networks.quantiser is None else _run(networks.quantiser, values)
    return networks.code.quantiser.values(levels) if networks.code.quantiser else levels


def _run(module: nn.Module, batch: NDArray[Any]) -> NDArray[Any]:
    with torch.no_grad():
        result: NDArray[Any] = module.eval()(torch.tensor(batch)).numpy()
    if not np.isfinite(result).all():
        raise ExportError("the trained network gives values that are not finite; nothing was written")
    return result
