"""The one fitting loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dropneck.errors import DataError, DeviceError
from dropneck_training.progress import report_progress

_WARM_UP = 0.03
_STEPS_A_REPORT = 20


@dataclass(frozen=True)
class Schedule:
    """AdamW, at a rate that warms up and then falls along a cosine to nothing at `steps`."""

    steps: int
    rate: float
    weight_decay: float = 0.0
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

        One loss a member, if every parameter's first axis is a member: each then keeps its own best step.
        """
        return None


class OwnRate(nn.Module):
    """A module whose own parameters move at a constant rate of their own, without weight decay."""

    learning_rate: float


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Closed gates and decayed weights sink into denormal numbers, which a CPU handles many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_without_denormals()
def fit(learner: Learner, schedule: Schedule, stage: str) -> None:
    """Train until the steps run out or validation stops improving; leave the best weights, in eval mode."""
    optimiser = torch.optim.AdamW(
        _groups(learner), schedule.rate, weight_decay=schedule.weight_decay, fused=True
    )
    best, stale, every = _Best(), 0, max(1, schedule.steps // schedule.checks)
    learner.train()
    for step in range(schedule.steps):
        progress = step / schedule.steps
        warmth = min(1.0, (step + 1) / (_WARM_UP * schedule.steps))
        optimiser.param_groups[0]["lr"] = schedule.rate * warmth * (1 + math.cos(math.pi * progress)) / 2
        optimiser.zero_grad()
        loss = learner.loss(progress)
        loss.backward()  # type: ignore[no-untyped-call]
        optimiser.step()
        if step % _STEPS_A_REPORT == 0:
            if not loss.isfinite():
                raise DataError(f"{stage}: the loss is no longer finite, so training stopped")
            report_progress(stage, progress)
        if (schedule.steps - 1 - step) % every == 0:
            stale = stale + 1 if best.is_unbeaten_by(learner) else 0
            if stale >= schedule.patience:
                break
    best.restore(learner.eval())
    report_progress(stage, 1.0)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Repeatable random numbers that leave the caller's, and any other GPU, alone."""
    on_gpu = device.type == "cuda"
    with torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield


def training_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise DeviceError("torch finds no CUDA device; install a CUDA build of torch, or use --device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _groups(learner: Learner) -> list[dict[str, Any]]:
    own = [
        {"params": list(module.parameters(recurse=False)), "lr": module.learning_rate, "weight_decay": 0}
        for module in learner.modules()
        if isinstance(module, OwnRate)
    ]
    taken = {id(parameter) for group in own for parameter in group["params"]}  # type: ignore[attr-defined]
    return [{"params": [each for each in learner.parameters() if id(each) not in taken]}, *own]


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
            self._loss, self._state = (
                loss,
                {name: each.clone() for name, each in learner.state_dict().items()},
            )
            return False
        better = loss < self._loss
        self._loss = torch.minimum(loss, self._loss)
        for name, value in learner.state_dict().items():
            self._state[name][better] = value[better]
        return not better.any()

    def restore(self, learner: Learner) -> None:
        if self._state:
            learner.load_state_dict(self._state)
