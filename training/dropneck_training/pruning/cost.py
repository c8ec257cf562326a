"""What a token costs in service, as the number of multiplications that would take as long.

Speed is modelled and not measured, so that the same seed gives the same model on a busy machine. The
constants are from timings of onnxruntime on one core with AVX-512.
"""

from collections.abc import Sequence

from torch import Tensor

from dropneck_training.embedders.transformer import Attention, Transformer
from dropneck_training.embedders.vision_transformer import VisionTransformer

_A_HEAD, _A_HEAD_AND_TOKEN = 12_000, 100  # the softmax, and the products of queries, keys and values
_A_UNIT = 40  # its activation
_A_DIMENSION = 50  # its normalisation, in each sublayer and after the table of tokens
_TOKENISING = 130_000  # with the word scores
_A_TEXT = 1_500_000  # reading it, its code and its heads
_MARGIN = 1.4  # a lone text gains less than a batch, because every call has a fixed cost
_LEAST_WIDTH, _WIDTH_STEP = 1 / 3, 16  # 16 floats fill a vector register


def token_cost(
    network: Transformer | VisionTransformer,
    length: float,
    parts: Sequence[Tensor] | None = None,
    present: Tensor | None = None,
    dims: float | None = None,
) -> Tensor | float:
    """The cost of one token in a sequence of `length` tokens.

    `parts` is each sublayer's number of heads or units, `present` whether it is there, and `dims` the hidden
    width. They may be expected values under the gates, and the cost is then differentiable.
    """
    width = network.dims if dims is None else dims
    total: Tensor | float = _A_DIMENSION * width
    for at, layer in enumerate(network.layers):
        extra = _A_HEAD + _A_HEAD_AND_TOKEN * length if isinstance(layer, Attention) else _A_UNIT
        count = layer.parts if parts is None else parts[at]
        own = count * (layer.weights_a_part * width + extra) + _A_DIMENSION * width
        total = total + (own if present is None else own * present[at])
    return total


def allowance(whole: Transformer, length: float, speedup: float) -> float:
    """What a token may cost in a network that makes the whole model `speedup` times as fast."""
    fixed = _TOKENISING + _A_TEXT / length
    return (float(token_cost(whole, length)) + fixed) / (speedup * _MARGIN) - fixed


def width_for(whole: Transformer, length: float, cost: float) -> int:
    """How many hidden dimensions a network of this `cost` keeps.

    The gates choose which, but not how many. They would keep nearly all, because a network recovers from
    losing a dimension only in the later fine-tuning. At equal cost, a narrower network scores as well and is
    smaller.
    """
    share = max(cost, 0.0) / float(token_cost(whole, length))
    wanted = whole.dims * max(share**0.25, _LEAST_WIDTH)
    return int(min(whole.dims, _WIDTH_STEP * max(1, round(wanted / _WIDTH_STEP))))
