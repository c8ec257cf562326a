"""A code that holds a linear model's outputs: as they are if they fit, and otherwise distilled."""

import math
from dataclasses import replace
from functools import partial
from typing import Self, cast

import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from dropneck_training.bottlenecks.base import Budget
from dropneck_training.bottlenecks.scalar import ScalarBottleneck
from dropneck_training.codes.compressor import Compressor
from dropneck_training.heads.similarity import rotated_axes
from dropneck_training.learners.probe import LinearProbe, linear_layer
from dropneck_training.network_sizes import for_distilling
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.fitting import Settings
from dropneck_training.nn.graph import Graph
from dropneck_training.nn.layers import Affine, Slice, in_chunks
from dropneck_training.training_data import TrainingData

_MIN_STEPS, _ENOUGH_STEPS = 63, 127
"""How many quantiser steps a score's range needs, and how many are enough. If the code has no room for the
steps that are needed, the scores are distilled."""
_MIN_STEPS_A_LABEL = 7  # a label's logit is compared with one threshold, and not with other logits
_MARGIN = 1.15  # the quantiser's range as a multiple of the training rows' range
_MAX_DISTILLED_BITS = 4
_MAX_CELLS = 4_000_000  # of the outputs that a code is laid out for or distilled from
_SHARPNESSES = 10.0, 0.5
"""Factors on the logits. The first softmax names the likeliest class, and the second shows the runners-up."""
_PROBABILITY_SCALE = 12.0


def linear_code(probe: LinearProbe, widths: tuple[int, ...], bits: int | None) -> "LinearCode":
    """A code whose layout suits the narrowest of the `widths`. `bits` are the user's, if any."""
    room, scores = 8 * widths[0], probe.data.labels.scores
    budget = Budget.of(bits, widths, default_bits=max(1, min(8, room // scores)))
    steps = 2**budget.bits - 1
    copies = min(budget.dims[0] // scores, math.ceil(_ENOUGH_STEPS / steps))
    are_sets = all(head.kind == "multilabel" for head in probe.data.heads)
    if copies * steps >= (_MIN_STEPS_A_LABEL if are_sets else _MIN_STEPS):
        return _Scores(probe, budget, copies)
    # This many binary values can name every class, or say of each label whether it applies.
    values = sum(
        math.ceil(math.log2(head.width)) if head.kind == "classify" else head.width
        for head in probe.data.heads
    )
    return _Distilled(probe, replace(budget, bits=bits or max(1, min(_MAX_DISTILLED_BITS, room // values))))


class LinearCode(Compressor):
    """A compressor whose body starts with the probe's layer. Only that layer has learned from labels."""

    name = "a linear model"

    def __init__(
        self, probe: LinearProbe, bottleneck: ScalarBottleneck, body: nn.Sequential, settings: Settings
    ) -> None:
        data = probe.data
        width = body.to(data.device)(data.features[:1]).shape[1]
        extractor = Extractor(data.extractor.front, lambda: body, width)
        super().__init__(data, bottleneck, extractor, data.features, settings)
        self._probe, self._layer = probe, cast(nn.Linear, body[0])

    @torch.no_grad()
    def on_all_rows(self) -> Self:
        """Let the linear model learn from the validation rows too. Its held-out answers stay as they are."""
        refitted = self._probe.on_all_rows()
        self._layer.weight[: refitted.out_features] = refitted.weight
        self._layer.bias[: refitted.out_features] = refitted.bias
        return self


class _Scores(LinearCode):
    """The code's first values are the model's scores, and the rest are principal components.

    A number is one score, and K classes are K − 1 contrasts of their logits. With few bits a value, a score
    has several `copies` that are shifted by fractions of a step, so that their mean has finer steps.
    """

    @torch.no_grad()
    def __init__(self, probe: LinearProbe, budget: Budget, copies: int) -> None:
        bottleneck, outputs = ScalarBottleneck(budget), _sample_of_outputs(probe)
        quantiser = bottleneck.quantiser
        # Clip a label's logits around its usual threshold, so that a quantiser step is about one logit.
        for head, own in zip(probe.data.heads, probe.data.labels.by_head(outputs), strict=True):
            if head.kind == "multilabel":
                reach = copies * (2**budget.bits - 1) / 2
                own.clamp_(-0.5 - reach, -0.5 + reach)
        blocks = (loss.contrasts() for loss in probe.data.losses)
        contrasts = torch.tensor(block_diag(*blocks)).to(outputs).repeat(copies, 1)
        scores, used = outputs @ contrasts.T, len(contrasts)
        low, high = scores.aminmax(dim=0)
        middle, unit = (low + high) / 2, ((high - low) * _MARGIN / 2).clamp(min=1e-3) / quantiser.reach
        fractions = (torch.arange(used).to(outputs) // (used // copies) + 0.5) / copies - 0.5

        layers = [probe.layer]
        if spare := budget.dims[-1] - used:
            # The components together vary as much as the scores do, so that rows with the same label stay
            # near each other. Their spread is at least two quantiser steps, if that does not clip them.
            balanced = float(((scores / unit).var(dim=0).sum() / spare).sqrt())
            spread = min(max(balanced, 2 * quantiser.step), quantiser.reach / budget.bits**0.7)
            layers.append(_components(probe, tuple(dims - used for dims in budget.dims), spread))
        super().__init__(probe, bottleneck, nn.Sequential(_stacked(layers)), Settings(0, 0, head_layers=0))

        self.projection = linear_layer(
            torch.block_diag(contrasts / unit[:, None], torch.eye(spare).to(outputs)),  # type: ignore[no-untyped-call]
            nn.functional.pad(fractions * quantiser.step - middle / unit, (0, spare)),
        )
        back = contrasts.T / copies
        self.network.last = linear_layer(nn.functional.pad(back * unit, (0, spare)), back @ middle)
        self._answer_validation_rows()


class _Distilled(LinearCode):
    """A projection of the model's outputs and probabilities, trained so that the heads repeat its answers.

    No labels are read. Blends of two rows teach it the borders between classes, where few training rows lie.
    """

    def __init__(self, probe: LinearProbe, budget: Budget) -> None:
        outputs = _sample_of_outputs(probe)
        body = nn.Sequential(_stacked([probe.layer]), _WithProbabilities(outputs, probe.data))
        super().__init__(probe, ScalarBottleneck(budget), body, for_distilling(probe.data, budget.dims[-1]))
        self._teacher, self._expanded = outputs, body[1]
        self._own_losses = probe.validation.losses(probe.data).mean(dim=0) + 0.01
        self._validates = False
        self.fit_bottleneck("Packing the linear model")
        self._answer_validation_rows()

    def loss(self, progress: float) -> Tensor:
        self.bottleneck.advance(progress)
        rows = torch.randint(len(self._teacher), (self.settings.batch,), device=self.data.device)
        mix = torch.rand(len(rows), 1, device=rows.device).square_().mul_(self.settings.mixup)
        teacher = self._teacher[rows].lerp(self._teacher[rows.roll(1)], mix)
        values = self.projection(self._expanded(teacher))
        added = self.data.labels.distillation_losses(self.network(self.bottleneck(values)), teacher)
        return (self._own_losses + added.mean(dim=1)).log().mean() + self.bottleneck.penalty(values)


class _WithProbabilities(nn.Module):
    """Each head's outputs at about unit length, and a classifier's probabilities at each of `_SHARPNESSES`.

    A linear map of the logits alone loses several points of accuracy when many classes share a few values.
    """

    def __init__(self, sample: Tensor, data: TrainingData) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for at, (head, loss) in enumerate(zip(data.heads, data.losses, strict=True)):
            branch = partial(nn.Sequential, Slice(*data.labels.span(at)))
            length = float(branch()(sample).square().sum(dim=1).mean().sqrt())
            self.parts.append(branch(_times(1 / max(length, 1e-3))))
            for sharpness in _SHARPNESSES if head.classes else ():
                self.parts.append(branch(_times(sharpness), loss.link(), _times(_PROBABILITY_SCALE)))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([part(x) for part in self.parts], dim=1)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.op("Concat", *(graph.module(part, x) for part in self.parts), axis=1)


def _times(factor: float) -> Affine:
    return Affine(torch.tensor(factor), torch.tensor(0.0))


def _sample_of_outputs(probe: LinearProbe) -> Tensor:
    data = probe.data
    return in_chunks(probe.layer, data.features[:: 1 + data.rows * data.labels.width // _MAX_CELLS])


def _components(probe: LinearProbe, ends: tuple[int, ...], spread: float) -> nn.Linear:
    """Principal components of the features, of which the first have this standard deviation."""
    return probe.space.layer(spread * rotated_axes(probe.space.sample, ends).T)


def _stacked(layers: list[nn.Linear]) -> nn.Linear:
    """A new layer with the outputs of all of these."""
    return linear_layer(*(torch.cat(each) for each in zip(*map(nn.Linear.parameters, layers), strict=True)))
