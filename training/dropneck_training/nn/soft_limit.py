"""The inverse of the soft limit z / √(1 + softness · z²), with which `Scaler` keeps numbers in a range."""

from torch import Tensor

from dropneck_training.nn.graph import Graph


def unbent(values: Tensor, softness: Tensor) -> Tensor:
    """The z that gave each value. The values must lie strictly within the limit, ±1 / √softness."""
    return values / (1 - values * softness * values).sqrt()


def emit_unbent(graph: Graph, values: str, softness: Tensor) -> str:
    bend = graph.op("Sub", 1.0, graph.op("Mul", graph.op("Mul", values, softness), values))
    return graph.op("Div", values, graph.op("Sqrt", bend))
