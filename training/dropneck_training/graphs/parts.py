"""The nodes of a graph, and those that its outputs depend on."""

from collections.abc import Collection, Iterator

import onnx
from onnx import helper


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The graphs inside a node, such as the branches of an If or the body of a Loop."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def every_node(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from every_node(inner)


def read_by(node: onnx.NodeProto) -> set[str]:
    """The names that a node reads: its inputs, and those of the nodes in its subgraphs."""
    inner = (name for graph in subgraphs(node) for each in graph.node for name in read_by(each))
    return {*node.input, *inner}


def needed_for(graph: onnx.GraphProto, outputs: Collection[str]) -> onnx.GraphProto:
    """The graph with only the nodes and weights that these values depend on."""
    needed, nodes = set(outputs), []
    for node in reversed(graph.node):
        if needed.intersection(filter(None, node.output)):
            needed |= read_by(node)
            nodes.append(node)
    weights = [each for each in graph.initializer if each.name in needed]
    ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(nodes[::-1], graph.name, graph.input, ports, weights)


def forget_origins(graph: onnx.GraphProto) -> None:
    """Remove the stack traces that torch's exporter notes on nodes and weights, with their local paths."""
    for item in (graph, *graph.node, *graph.initializer, *graph.value_info, *graph.input, *graph.output):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    for inner in (inner for node in graph.node for inner in subgraphs(node)):
        forget_origins(inner)


def add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    """Rename everything in place. onnx's own function misses the outer values that a subgraph reads."""
    for item in (*graph.node, *graph.initializer, *graph.value_info, *graph.input, *graph.output):
        item.name = item.name and prefix + item.name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for inner in subgraphs(node):
            add_prefix(inner, prefix)
