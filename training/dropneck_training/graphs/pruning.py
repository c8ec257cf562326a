"""Removing from a graph the channels that a gate drops, with the weights on both sides of them.

A gate is a multiplication by constants that are 0 for whole channels. A pass forwards finds the live channels
of each tensor, which are those that still depend on the input. A pass backwards finds the channels that
something needs. Each node then computes only those. Where an operator mixes channels in a way that `channels`
does not describe, it gets its whole input, so the result is always the same function.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from dropneck.arrays import Mask
from dropneck.model.session import Session
from dropneck_training.graphs.builder import port
from dropneck_training.graphs.channels import (
    RESHAPES,
    Cut,
    Link,
    Product,
    attributes_of,
    links_of,
    product_of,
    tightest,
)
from dropneck_training.graphs.parts import needed_for, read_by

_PLAIN = "plain reshape"
"""The name of a node that stands for any of `RESHAPES`, until it is written with its new shape."""


class Pruned(NamedTuple):
    model: onnx.ModelProto
    inputs: Mask
    """A mask of the original inputs that the pruned graph still takes."""


class _Step(NamedTuple):
    """The part of its output that a node computes, and the part of each input that it takes for that."""

    gives: Cut | None
    takes: list[Cut | None]


class Pruner:
    """Prunes a graph from (rows, inputs) to (rows, outputs). It learns the shapes by running a few `rows`."""

    def __init__(self, model: onnx.ModelProto, rows: NDArray[Any]) -> None:
        self._model, graph = model, model.graph
        self._source, self._result = graph.input[0].name, graph.output[0].name
        self._values, others = (_every_value(model, rows[np.arange(size) % len(rows)]) for size in (2, 3))
        self._fixed_axes = {
            name: [at for at, size in enumerate(value.shape) if others[name].shape[at : at + 1] == (size,)]
            for name, value in self._values.items()
        }
        self._constants = {each.name: self._values[each.name] for each in graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._live: dict[str, Cut | None] = {}
        for node in graph.node:
            self._visit(node)
        self._nodes = [*needed_for(helper.make_graph(self._nodes, "nodes", [], []), [self._result]).node]

    @property
    def live_outputs(self) -> Mask:
        return self._mask(self._live.get(self._result), self._result)

    @property
    def some_output(self) -> NDArray[Any]:
        """The output for one row, which gives the constant value of each output that is not live."""
        return np.asarray(self._values[self._result][0])

    def pruned(self, outputs: Mask | None = None) -> Pruned:
        """The graph that gives only these `outputs`, and takes only the inputs that they need."""
        if outputs is None:
            outputs = np.ones_like(self.live_outputs)
        if outputs.all() and not any(self._live.values()):
            return Pruned(self._model, self._mask(None, self._source))
        needs, steps = defaultdict[str, list[Cut | None]](list), []
        needs[self._result].append(Cut(1, outputs))
        for node in reversed(self._nodes):
            steps.append(step := self._step(node, _union(needs[node.output[0]])))
            if node.op_type == "Shape":  # any channels can fill the places of those that are gone
                continue
            is_open = self._open_part(node)
            for name, cut in zip(node.input, step.takes, strict=True):
                needs[name].append(self._within(cut, is_open, name, node.output[0]) if is_open else cut)
            for name in read_by(node) - set(node.input):
                needs[name].append(None)
        inputs = self._mask(_union(needs[self._source]), self._source)
        return Pruned(self._rewritten(steps[::-1], inputs, outputs), inputs)

    # Forwards.

    def _visit(self, node: onnx.NodeProto) -> None:
        output, first = node.output[0], next(iter(node.input), "")
        if not read_by(node) - self._constants.keys() - {""} and self._values.keys() >= set(node.output):
            self._constants |= {name: self._values[name] for name in node.output}
            return
        if node.op_type in RESHAPES and self._has_plain_shape(output) and first not in self._constants:
            # It reads past earlier reshapes, since a cut along one axis may not survive each of them.
            maker = next((each for each in reversed(self._nodes) if first in each.output), None)
            first = maker.input[0] if maker is not None and maker.name == _PLAIN else first
            node = helper.make_node("Reshape", [first], [output], name=_PLAIN)
        self._nodes.append(node)
        if all(name in self._values for name in (*filter(None, node.input), output)):
            self._live[output] = self._live_part(node)

    def _live_part(self, node: onnx.NodeProto) -> Cut | None:
        output = node.output[0]
        if node.name == _PLAIN:
            return self._reshaped(self._live.get(node.input[0]), node.input[0], output)
        if is_open := self._open_part(node):
            return is_open
        if not any(map(self._live.get, node.input)):
            return None
        # Channels of zeros stay so when they are scaled, as when a code is brought to unit length.
        for name in node.input[: {"Mul": 2, "Div": 1}.get(node.op_type, 0)]:
            if (
                (own := self._live.get(name))
                and self._shape(name) == self._shape(output)
                and not self._values[name].compress(~own.kept, own.axis).any()
            ):
                return own
        for axis in self._fixed_axes[output]:
            if (links := self._links(node, axis)) is None:
                continue
            live = np.zeros(self._shape(output)[axis], bool)
            for name, link in zip(node.input, links, strict=True):
                if name and name not in self._constants:
                    own = self._live.get(name)
                    part = (
                        slice(link.start, link.start + self._shape(name)[link.axis]) if link else slice(None)
                    )
                    live[part] |= own.kept if own and link and own.axis == link.axis else True
            if live.any() and not live.all():
                return Cut(axis, live)
        return None

    def _open_part(self, node: onnx.NodeProto) -> Cut | None:
        """For a gate, the channels that it keeps."""
        factors = [self._constants[name] for name in node.input if name in self._constants]
        if node.op_type != "Mul" or not factors:
            return None
        output = node.output[0]
        return tightest(np.broadcast_to(factors[0] != 0, self._shape(output)), self._fixed_axes[output])

    # Backwards.

    def _step(self, node: onnx.NodeProto, needed: Cut | None) -> _Step:
        step, first = _Step(None, [None] * len(node.input)), next(iter(node.input), "")
        if needed and node.name == _PLAIN:
            taken = self._reshaped(needed, node.output[0], first)
            given = self._reshaped(taken, first, node.output[0])
            if taken and given and np.isclose(taken.kept.mean(), given.kept.mean(), rtol=1e-12):
                step = _Step(given, [taken])
        elif needed and (links := self._links(node, needed.axis)):
            kept, takes = needed.kept.copy(), list[Cut | None]()
            for name, link in zip(node.input, links, strict=True):
                if name and link:
                    part = kept[link.start : link.start + self._shape(name)[link.axis]]
                    part[:1] |= not part.any()  # one side of a Concat may be dropped whole
                takes.append(Cut(link.axis, part) if name and link else None)
            step = _Step(Cut(needed.axis, kept), takes)
        if self._dead_share(node) is not None:
            step.takes[0] = self._live[first]
        return step

    def _within(self, taken: Cut | None, is_open: Cut, name: str, output: str) -> Cut | None:
        """The channels of an input that a gate needs. Any others that it takes are multiplied by 0."""
        if name in self._constants or self._shape(name) != self._shape(output):
            return taken
        both = taken.kept & is_open.kept if taken and taken.axis == is_open.axis else is_open.kept
        return Cut(is_open.axis, both if both.any() else is_open.kept)

    def _dead_share(self, node: onnx.NodeProto) -> NDArray[Any] | None:
        """What a layer's dead input channels add to each output channel, if a bias can stand in for them."""
        live = self._live.get(next(iter(node.input), ""))
        if not (live and (product := self._product(node)) and live.axis == product.in_input):
            return None
        dead = np.moveaxis(self._values[node.input[0]], live.axis, 0)[~live.kept]
        dead, attributes = dead.reshape(len(dead), -1), attributes_of(node)
        is_padded = any(attributes.get("pads", ())) or attributes.get("auto_pad", b"").startswith(b"SAME")
        if (dead != (0 if is_padded or node.op_type == "ConvTranspose" else dead[:, :1])).any():
            return None
        weights = np.moveaxis(
            self._constants[node.input[1]], (product.out_weights, product.in_weights), (0, 1)
        )
        summed = weights.reshape(*weights.shape[:2], -1).sum(axis=2, dtype=np.float64)
        return np.asarray(attributes.get("alpha", 1) * summed[:, ~live.kept] @ dead[:, 0], weights.dtype)

    # Writing.

    def _rewritten(self, steps: list[_Step], inputs: Mask, outputs: Mask) -> onnx.ModelProto:
        nodes, weights = list[onnx.NodeProto](), list[onnx.TensorProto]()
        held: dict[str, Cut | None] = {self._source: Cut(1, inputs)}

        def constant(array: NDArray[Any]) -> str:
            weights.append(numpy_helper.from_array(array, f"pruned/weight_{len(weights)}"))
            return str(weights[-1].name)

        def gathered(name: str, axis: int, positions: NDArray[Any]) -> str:
            nodes.append(
                helper.make_node("Gather", [name, constant(positions)], [f"pruned/{len(nodes)}"], axis=axis)
            )
            return str(nodes[-1].output[0])

        def part_of(name: str, cut: Cut | None) -> str:
            """Select a tensor's channels. An uncomputed one is not needed, so any other fills its place."""
            if name in self._constants:
                return constant(self._constants[name].compress(cut.kept, cut.axis)) if cut else name
            if own := held.get(name):
                is_alike = cut and cut.axis == own.axis
                positions = (own.kept.cumsum() - 1).clip(0)[cut.kept if cut and is_alike else slice(None)]
                if not np.array_equal(positions, np.arange(own.kept.sum())):
                    name = gathered(name, own.axis, positions)
                cut = None if is_alike else cut
            return gathered(name, cut.axis, np.flatnonzero(cut.kept)) if cut and not cut.kept.all() else name

        for old, (gives, takes) in zip(self._nodes, steps, strict=True):
            node, output = onnx.NodeProto(), old.output[0]
            node.CopyFrom(old)
            node.ClearField("name")
            node.input[:] = map(part_of, old.input, takes)
            if old.name == _PLAIN:
                shape = [
                    size if at in self._fixed_axes[output] else -1
                    for at, size in enumerate(self._shape(output))
                ]
                if gives:
                    shape[gives.axis] = int(gives.kept.sum())
                node.input.append(constant(np.array(shape, np.int64)))
            for attribute in node.attribute:
                if gives and attribute.name == "group" and attribute.i > 1:
                    attribute.i = int(gives.kept.sum())
            held[output] = gives
            nodes.append(node)
            if (share := self._dead_share(old)) is not None and (product := self._product(old)) and takes[0]:
                own = self._constants[old.input[1]].compress(takes[0].kept, product.in_weights)
                node.input[1] = constant(own.compress(gives.kept, product.out_weights) if gives else own)
                if (share := share[gives.kept] if gives else share).any():
                    node.output[0] = f"pruned/{len(nodes)}"
                    share = share.reshape(-1, *[1] * (len(self._shape(output)) - product.out_output - 1))
                    nodes.append(helper.make_node("Add", [node.output[0], constant(share)], [output]))
        nodes.append(
            helper.make_node("Identity", [part_of(self._result, Cut(1, outputs))], ["pruned/result"])
        )
        read = {name for node in nodes for name in read_by(node)}
        weights += [
            numpy_helper.from_array(value, name) for name, value in self._constants.items() if name in read
        ]
        source = port(self._source, self._values[self._source].dtype, int(inputs.sum()))
        result = port("pruned/result", self._values[self._result].dtype, int(outputs.sum()))
        graph = helper.make_graph(
            nodes, "pruned", [source], [result], [each for each in weights if each.name in read]
        )
        return helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version
        )

    # What the run showed.

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._values[name].shape if name else ()

    def _has_plain_shape(self, name: str) -> bool:
        """Whether at most one of its axes changes with the number of rows."""
        return name in self._values and len(self._shape(name)) <= len(self._fixed_axes[name]) + 1

    def _mask(self, cut: Cut | None, name: str) -> Mask:
        return cut.kept if cut else np.ones(self._shape(name)[1], bool)

    def _reshaped(self, cut: Cut | None, name: str, other: str) -> Cut | None:
        """The cut of one shape of a tensor, as the tightest cut of another."""
        if cut is None:
            return None
        return tightest(cut.spread(self._shape(name)).reshape(self._shape(other)), self._fixed_axes[other])

    def _links(self, node: onnx.NodeProto, axis: int) -> list[Link | None] | None:
        if not all(name in self._values for name in filter(None, node.input)):
            return None
        shapes = list(map(self._shape, node.input))
        return links_of(node, shapes, self._shape(node.output[0]), axis, self._constants)

    def _product(self, node: onnx.NodeProto) -> Product | None:
        has_weights = len(node.input) > 1 and node.input[1] in self._constants
        return product_of(node, [self._shape(name) for name in node.input[:2]]) if has_weights else None


def _union(cuts: list[Cut | None]) -> Cut | None:
    some = [each for each in cuts if each]
    if len(some) < len(cuts) or len({each.axis for each in some}) != 1:
        return None
    kept = np.any([each.kept for each in some], axis=0)
    return None if kept.all() else Cut(some[0].axis, np.asarray(kept))


def _every_value(model: onnx.ModelProto, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Each tensor of the graph for these rows, by name."""
    names = [name for node in model.graph.node for name in node.output if name]
    opened = onnx.ModelProto()
    opened.CopyFrom(model)
    opened.graph.ClearField("output")
    opened.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    found = zip(names, Session(opened.SerializeToString(), "cpu", 1).unchecked(names, rows), strict=True)
    weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    return {model.graph.input[0].name: rows, **weights} | {
        name: value for name, value in found if isinstance(value, np.ndarray)
    }
