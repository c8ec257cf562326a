"""A trained model's networks, and their way into an ONNX graph.

Our own layers write their nodes directly: that takes milliseconds, and gives the same bytes on every machine.
Any other module goes through torch's exporter.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from dropneck.errors import ExportError
from dropneck.model.codes import Code
from dropneck.model.heads import AnyHead
from dropneck.model.inputs import Inputs
from dropneck.model.integer_encoders import IntegerShape
from dropneck_training.graphs.builder import Builder, Exportable


class HeldOut(NamedTuple):
    """What a head answers for training rows, when it is fitted without them."""

    rows: NDArray[np.intp]
    """Their positions among the training rows."""
    codes: NDArray[np.float32]
    """Their float codes, as the served head takes them."""
    answers: NDArray[Any]
    """(rows, width): probabilities, or the target in its own unit."""
    shorter: tuple["HeldOut", ...] = ()
    """The same at each shorter width of a nested code."""


@dataclass(frozen=True)
class Networks:
    """A trained model's four stages as they are served: deterministic, with nothing that was dropped."""

    inputs: Inputs
    code: Code
    encoder: nn.Module
    """(rows, features) of raw values to the values before quantisation."""
    quantiser: nn.Module | None = None
    """Those values to a scalar code's (rows, dims) levels, or to a codebook code's bytes."""
    heads: Mapping[AnyHead, nn.Module] = field(default_factory=dict)
    """Each from codes, in the format that `code.decoded_from` names, to its output."""
    taps: Mapping[str, nn.Module] = field(default_factory=dict)
    """Further outputs of the decoder by name, each as wide as the float code."""
    spreads: Mapping[str, nn.Module] = field(default_factory=dict)
    """For each head that has intervals, by its output's name. They make a graph of their own."""
    held_out: Mapping[str, HeldOut] = field(default_factory=dict)
    """Each head that has a target needs an entry, under its name. They are never exported."""
    integer: IntegerShape | None = None
    detector: Exportable | None = None
    """(rows, features) of raw values to (rows, 2) checks, which a row like the training rows passes."""


class Graph(Builder):
    """A builder that also writes torch's modules."""

    def __init__(self) -> None:
        super().__init__()
        self._written: dict[tuple[nn.Module, str], str] = {}

    def module(self, module: nn.Module, x: str) -> str:
        """Layers that several heads share are written once."""
        if (module, x) not in self._written:
            self._written[module, x] = self._write(module, x)
        return self._written[module, x]

    def _write(self, module: nn.Module, x: str) -> str:
        match module:
            case Exportable():
                return module.emit(self, x)
            case nn.Sequential():
                for layer in module:
                    x = self.module(layer, x)
                return x
            case nn.Linear():
                return self.op("Gemm", x, *module.parameters(), transB=1)  # the weight, and any bias
            case nn.Flatten():
                return self.op("Flatten", x)
            case nn.ReLU():
                return self.op("Relu", x)
            case nn.Hardtanh():
                return self.op("Clip", x, float(module.min_val), float(module.max_val))
            case nn.Sigmoid():
                return self.op("Sigmoid", x)
            case nn.Softmax():
                return self.op("Softmax", x, axis=module.dim)
        raise ExportError(f"{type(module).__name__} has no ONNX form; wrap it in `Traced`")
