"""The one fitting loop."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from dropneck.errors import DataError
from dropneck_training.compute import all_threads, bfloat16_matmul, without_denormals
from dropneck_training.progress import report_progress

_WARM_UP = 0.03  # of the steps; without it, the first few at a high rate can kill units
_STEPS_A_REPORT = 20


@dataclass(frozen=True)
class Settings:
    """A network's size and training: AdamW, at a rate that warms up and then falls along a cosine to zero."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.0
    batch: int = 128
    hidden: tuple[int, ...] = ()
    bins: int = 0
    """Quantile bins for each number."""
    dropout: float = 0.0
    dropout_until: float = 1.0
    """The share of the steps that have dropout."""
    noise: float = 0.0
    """The half-width of uniform noise on the features."""
    mixup: float = 0.0
    """How far a row may move towards another, as does its label (Zhang et al., 2018)."""
    label_smoothing: float = 0.0
    head_layers: int = 1
    """Hidden layers after a code."""
    is_heavy: bool = False
    """Whether its operations are long enough to share among threads, as a convolution's are."""
    in_bfloat16: bool = False
    """Whether matrix products may use bfloat16. With strong `noise` they may in any case."""
    checks: int = 20
    """How many times the validation loss is taken over all the steps."""
    patience: int = 5
    """Stop after this many checks in a row without a new best."""


class Learner(nn.Module, ABC):
    """A network with its training rows."""

    @abstractmethod
    def loss(self, progress: float) -> Tensor:
        """The loss on a new batch, when the share `progress` of the steps is done."""

    def validation_loss(self) -> Tensor | None:
        """`None` while there is nothing to compare, as when gates are still moving.

        It may return one loss for each member of an ensemble, if the members lie along every parameter's
        first axis. Each member then keeps the weights of its own best step.
        """
        return None


class OwnLearningRate(nn.Module):
    """A module whose own parameters move at a constant rate, without weight decay."""

    learning_rate: float


def fit(learner: Learner, settings: Settings, stage: str) -> None:
    """Train until the steps run out or validation stops improving; leave the best weights, in eval mode."""
    optimisers = _optimisers(learner, settings)
    scheduled = optimisers[0]
    best, stale, every = _Best(), 0, max(1, settings.steps // settings.checks)
    learner.train()
    tolerates_bfloat16 = settings.in_bfloat16 or settings.noise > 0.1
    with all_threads(settings.is_heavy), without_denormals(), bfloat16_matmul(tolerates_bfloat16):
        for step in range(settings.steps):
            progress = step / settings.steps
            warm_up = min(1.0, (step + 1) / (_WARM_UP * settings.steps))
            scheduled.learning_rate = (
                settings.learning_rate * warm_up * (1 + math.cos(math.pi * progress)) / 2
            )
            loss = learner.loss(progress)
            loss.backward()  # type: ignore[no-untyped-call]
            for optimiser in optimisers:
                optimiser.step()
            if step % _STEPS_A_REPORT == 0:
                if not loss.isfinite():
                    raise DataError(f"{stage}: the loss is no longer finite, so training stopped")
                report_progress(stage, progress)
            if (settings.steps - 1 - step) % every == 0:
                stale = stale + 1 if best.is_unbeaten_by(learner) else 0
                if stale >= settings.patience:
                    break
    best.restore(learner.eval())
    report_progress(stage, 1.0)


class _AdamW:
    """torch's functional AdamW. Its optimiser classes import the compiler, which takes over a second."""

    def __init__(self, parameters: list[Tensor], learning_rate: float, weight_decay: float = 0.0) -> None:
        self.learning_rate, self._weight_decay = learning_rate, weight_decay
        self._states = [
            (each, torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(())) for each in parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        moving = [(*state, state[0].grad) for state in self._states if state[0].grad is not None]
        if not moving:
            return
        parameters, means, squares, steps, gradients = map(list, zip(*moving, strict=True))
        adamw(
            *(parameters, gradients, means, squares, [], steps),
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
            lr=self.learning_rate,
            weight_decay=self._weight_decay,
        )
        for parameter in parameters:
            parameter.grad = None


def _optimisers(learner: Learner, settings: Settings) -> list[_AdamW]:
    """The first follows the learning-rate schedule. Each `OwnLearningRate` module gets one of its own."""
    own = {
        module: list(module.parameters(recurse=False))
        for module in learner.modules()
        if isinstance(module, OwnLearningRate)
    }
    taken = {id(parameter) for parameters in own.values() for parameter in parameters}
    rest: list[Tensor] = [each for each in learner.parameters() if id(each) not in taken]
    return [
        _AdamW(rest, settings.learning_rate, settings.weight_decay),
        *(_AdamW([*parameters], module.learning_rate) for module, parameters in own.items()),
    ]


class _Best:
    def __init__(self) -> None:
        self._loss: Tensor | None = None
        self._state: dict[str, Tensor] = {}

    @torch.no_grad()
    def is_unbeaten_by(self, learner: Learner) -> bool:
        """Validate, and remember the weights wherever they are the best yet."""
        loss = learner.eval().validation_loss()
        learner.train()
        if loss is None:
            return False
        if self._loss is None:
            self._loss = loss
            self._state = {name: each.clone() for name, each in learner.state_dict().items()}
            return False
        better = loss < self._loss
        self._loss = torch.minimum(loss, self._loss)
        for name, value in learner.state_dict().items():
            self._state[name][better] = value[better]
        return not better.any()

    def restore(self, learner: Learner) -> None:
        if self._state:
            learner.load_state_dict(self._state)
