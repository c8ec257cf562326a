"""ONNX graphs to a model in memory: its ids, its manifest and its example. It needs no torch."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from dropneck import Model
from dropneck.model.codes import Code
from dropneck.model.columns import Column, RangedColumn, level_count
from dropneck.model.folder import DECODER, DETECTOR, ENCODER, EXAMPLE, MANIFEST, digest
from dropneck.model.heads import AnyHead
from dropneck.model.inputs import Array, Inputs
from dropneck.model.inputs.vector import MAX_RANGES
from dropneck.model.manifest import Ancestor, Encoder, Manifest, SelfTest, Training, identify, short_hash
from dropneck_training.graphs.builder import Builder, Exportable, port, stamped

_SELF_TEST_ROWS = 3


class Draft(NamedTuple):
    """The fields of a manifest that do not follow from the graphs."""

    inputs: Inputs
    encoder: Encoder
    code: Code
    heads: tuple[AnyHead, ...]
    self_test: SelfTest
    extends: tuple[Ancestor, ...] = ()
    code_id: str = ""
    """It is given only where the encoder is another model's."""
    reference: Sequence[Sequence[float | None]] = ()


def assembled(draft: Draft, graphs: Mapping[str, onnx.ModelProto], others: Mapping[str, bytes]) -> Model:
    """Make a model from the graphs and any `others` files, such as an embedder's, and run its self-test."""
    inputs, code_id = draft.inputs, draft.code_id or _code_id(draft.inputs, draft.code, graphs)
    # The detector has no say in a code or its meaning, and so none in the ids.
    networks = _digest(graph for name, graph in graphs.items() if name != DETECTOR)
    manifest = Manifest(model_id="", networks=networks, files={}, **draft._replace(code_id=code_id)._asdict())
    model_id = identify(json.loads(manifest.model_dump_json()))
    metadata = {"model_id": model_id, "code_id": code_id, "columns": json.dumps(inputs.feature_names)}
    files = {name: stamped(graph, metadata) for name, graph in graphs.items()}
    hashes = {name: digest(content) for name, content in files.items()}
    files[MANIFEST] = _stored(manifest, {"model_id": model_id, "files": hashes})
    files[EXAMPLE] = json.dumps({"model_id": model_id, "inputs": [inputs.example()]}).encode() + b"\n"
    return Model("model", {**files, **others})


def annotated(model: Model, scores: Mapping[str, float], training: Training) -> Model:
    """Add the scores and the record of training to the manifest. Neither changes the `model_id`."""
    manifest = _stored(model.manifest, {"scores": scores, "training": training})
    return Model(model.name, {**model.files, MANIFEST: manifest})


def code_outputs(
    graph: Builder, code: Code, values: str, width: int, levels: str | None
) -> list[tuple[str, onnx.ValueInfoProto]]:
    """An encoder's outputs, from its `width` values and a scalar code's levels or a codebook code's bytes."""
    if levels is None:
        return [(values, port("codes", np.float32, code.dims))]
    packed, outputs = levels, []
    if code.quantiser:
        low, step = code.quantiser.arrays
        codes = graph.op("Add", graph.op("Mul", levels, step), low)
        outputs.append((codes, port("codes", np.float32, code.dims)))
        packed = _pack(graph, levels, code)
    return [
        *outputs,
        (packed, port("packed", np.uint8, code.bytes)),
        (values, port("unquantised", np.float32, width)),
    ]


def detector_graph(detector: Exportable, inputs: Inputs) -> onnx.ModelProto:
    graph, source = Builder(), port("inputs", inputs.dtype, inputs.width)
    return graph.finish("detector", source, [(detector.emit(graph, source.name), port("passed", bool, 2))])


def synthetic_rows(inputs: Inputs, reach: float = 0.25) -> Array:
    """Draw rows for the self-test from each column's range, so that no real row is stored.

    `reach` is how far a value may go from its typical one towards the ends of that range.
    """
    random = np.random.default_rng(0)
    cells = [_synthetic(column, reach, random) for column in inputs.features[:MAX_RANGES]]
    return np.stack(cells, axis=1).astype(inputs.dtype)


def with_nulls(rows: Array) -> list[list[float | None]]:
    return [[None if np.isnan(cell) else cell for cell in row] for row in rows.tolist()]


def spread_of(outputs: NDArray[Any]) -> float:
    """The `HeadTest.spread` of a head with these outputs for real rows."""
    return max(1, float(f"{outputs.std(dtype=np.float64):.2g}"))


def _code_id(inputs: Inputs, code: Code, graphs: Mapping[str, onnx.ModelProto]) -> str:
    """Hash what decides a code. The decoder counts only if it makes the float code, as for codebooks."""
    names = [ENCODER, DECODER] if code.decoded_from == "packed" else [ENCODER]
    records = [record.model_dump(mode="json") for record in (inputs, code)]
    return short_hash([*records, _digest(graphs[name] for name in names)])


def _digest(graphs: Iterable[onnx.ModelProto]) -> str:
    return digest(b"".join(graph.SerializeToString() for graph in graphs))


def _stored(manifest: Manifest, changes: Mapping[str, Any]) -> bytes:
    """Serialise the manifest with one line for each field, which is compact and easy to diff."""
    fields = json.loads(manifest.model_copy(update=changes).model_dump_json())
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    return f"{{\n{lines}\n}}\n".encode()


def _pack(graph: Builder, levels: str, code: Code) -> str:
    """Pack levels into bytes by matrix products, which are exact for small integers and run on any device.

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


def _synthetic(column: Column, reach: float, random: np.random.Generator) -> NDArray[np.float64]:
    if isinstance(column, RangedColumn):
        drawn = random.uniform(column.low, column.high, _SELF_TEST_ROWS)
        cells = column.typical + (drawn - column.typical) * reach
    else:
        levels = level_count(column) - column.has_gaps
        cells = random.integers(levels, size=_SELF_TEST_ROWS).astype(np.float64)
    if column.has_gaps:
        cells[-1] = np.nan
    return cells
