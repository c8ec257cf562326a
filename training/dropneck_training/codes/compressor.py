"""A network that learns a code: an extractor, a bottleneck and the objective's heads, trained together."""

import math
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dropneck.evaluation.metrics import Estimate, mean_score
from dropneck.model.heads import AnyHead
from dropneck_training.bottlenecks import Bottleneck
from dropneck_training.codes.base import FittedCode
from dropneck_training.compute import seeded
from dropneck_training.data import Split
from dropneck_training.heads.base import Validation
from dropneck_training.learners.validation import OutOfFold
from dropneck_training.network_sizes import for_code
from dropneck_training.nn.extractors import Extractor
from dropneck_training.nn.fitting import Learner, Settings, fit
from dropneck_training.nn.graph import HeldOut, Networks
from dropneck_training.nn.layers import Affine, in_chunks, pruned
from dropneck_training.training_data import TrainingData

_PILOT_EFFORT = 0.2
"""A pilot run's share of the full steps. Shorter pilots favour whatever learns fastest at first."""
_CODE_LIMIT = 256.0  # keeps the heads finite on float codes that no encoder made


class Compressor(Learner, FittedCode):
    """features → `body` → `projection` → `bottleneck` → `network`, whose outputs the objective scores."""

    name = "a network"

    def __init__(
        self,
        data: TrainingData,
        bottleneck: Bottleneck,
        extractor: Extractor,
        features: Tensor,
        settings: Settings,
    ) -> None:
        """`features` are the training rows after the extractor's front."""
        super().__init__()
        self.data, self.objective, self.settings = data, data.objective, settings
        self.extractor, self.features = extractor, features
        self._validation_rows = data.validates.nonzero()[:, 0]
        self._validation = self.objective.validation_batch(features, self._validation_rows)
        self._batches = self.objective.batches(features, ~data.validates[None], settings)
        self._validates = True
        self.is_regularised = bool(settings.noise)
        """Whether noise keeps it from overfitting, so that it can go on without validation rows."""
        self.body = extractor.body()
        self._attach(nn.Linear(extractor.width, bottleneck.inputs), bottleneck)
        ends = (*bottleneck.budget.dims, bottleneck.inputs)
        self.objective.initialise(self.body, self.projection, features, ends)

    @classmethod
    def of(
        cls, data: TrainingData, bottleneck: Bottleneck, regularised: bool = False, is_pilot: bool = False
    ) -> Self:
        """A compressor with the data's own extractor. A pilot gets the cheaper version, if there is one."""
        extractor = data.extractor
        if is_pilot and extractor.for_pilots:
            extractor = extractor.for_pilots
        return cls(data, bottleneck, extractor, data.features, for_code(data, regularised))

    def forward(self, features: Tensor) -> Tensor:
        """(rows, features) to the bottleneck's input."""
        values: Tensor = self.projection(self.body(features))
        return values

    def loss(self, progress: float) -> Tensor:
        self.bottleneck.advance(progress)
        batch = next(self._batches)
        values = self(batch.features)
        return batch.loss(self.network(self.bottleneck(values))).mean() + self.bottleneck.penalty(values)

    def validation_loss(self) -> Tensor | None:
        if self.bottleneck.prunes or not self._validates:
            return None
        values = in_chunks(self, self._validation.features)
        with seeded(0, self.data.device):  # every check draws the same noise, so only the weights differ
            loss = self._validation.loss(self.network(self.bottleneck(values))).mean()
        return loss + self.bottleneck.beta * self.bottleneck.rate(values) if self.bottleneck.beta else loss

    def learn(self, stage: str) -> Self:
        """Train in full. If noise limits overfitting, a last short run learns from the validation rows too.

        That run changes how confident the heads are, and leaves no rows to calibrate them on. So it is first
        made without the validation rows, to calibrate, and then repeated from the same weights with them.
        """
        self._fit_and_prune(stage, 1.0)
        if not self.is_regularised:
            self._answer_validation_rows()
            return self
        self._validates = False
        weights = deepcopy(self.state_dict())
        last_run = replace(
            self.settings, steps=self.settings.steps // 3, learning_rate=self.settings.learning_rate / 2
        )
        fit(self, last_run, stage)
        self._answer_validation_rows()
        calibration = dict(self.network.named_buffers("network"))
        self.load_state_dict(weights | calibration)
        every_row = torch.ones_like(self.data.validates)[None]
        self._batches = self.objective.batches(self.features, every_row, last_run)
        fit(self, last_run, stage)
        return self

    def pilot(self, stage: str, effort: float = _PILOT_EFFORT) -> Validation:
        """Train briefly, and score on the validation rows. Designs are compared by such runs."""
        self._fit_and_prune(stage, effort)
        with torch.no_grad():
            return self.objective.validate(self.network, self._served_codes, self._validation_rows)

    def fit_bottleneck(self, stage: str, effort: float = 1.0) -> None:
        """Train with the present bottleneck, for its share of the steps."""
        steps = max(1, round(self.settings.steps * effort * self.bottleneck.share))
        checks = max(1, round(self.settings.checks * effort))
        fit(self, replace(self.settings, steps=steps, checks=checks), stage)

    def prune(self) -> None:
        """Cut the units that the bottleneck dropped out of the extractor."""
        kept, successor = self.bottleneck.pruned()
        self._attach(pruned(self.projection, kept), successor)

    @property
    def validation(self) -> OutOfFold:
        """The heads' outputs for the validation rows, repeated for each width of the code."""
        return OutOfFold(torch.cat(self._outputs), self._validation_rows.repeat(len(self._outputs)))

    def networks(self) -> Networks:
        if not self._codes:
            self._answer_validation_rows()
        served = self.bottleneck.deterministic()
        held_out = self._held_out()
        encoder = nn.Sequential(
            self.extractor.front, self.body, pruned(self.projection, torch.arange(served.inputs))
        )
        start = nn.Sequential(nn.Hardtanh(-_CODE_LIMIT, _CODE_LIMIT), served.dequantiser)
        modules = [nn.Sequential(start, head).cpu() for head in self.objective.served(self.network)]
        heads = dict[AnyHead, nn.Module](zip(self.data.heads, modules, strict=True))
        return Networks(
            self.data.inputs, served.code, encoder.cpu(), served.quantiser, heads, held_out=held_out
        )

    @torch.no_grad()
    def outputs(self, rows: Split) -> list[NDArray[Any]]:
        """Each head's outputs for `rows`. The code is quantised, but an integer encoder's weights are not."""
        codes = self.bottleneck(in_chunks(self, self.data.through(self.extractor.front, rows)))
        return [head(codes).cpu().numpy() for head in self.data.labels.served(self.network)]

    def estimate(self, rows: Split) -> Estimate:
        return mean_score(self.data.heads, self.outputs(rows), rows.y, rows.groups, rows.weights)

    def level_maps(self) -> tuple[nn.Module, nn.Module]:
        """The affine maps from the body's outputs to the code's levels, and from those to its values."""
        quantiser = self.bottleneck.deterministic().code.quantiser
        low, step = torch.tensor([quantiser.low, quantiser.step])
        return nn.Sequential(self.projection.cpu(), Affine(1 / step, -low / step)), Affine(step, low)

    @torch.no_grad()
    def bounds(self, test: Split) -> dict[str, float]:
        """On test rows, in bits: I(U;X) is at most `rate_bits`, and I(U;Y) at least `relevance_bits`.

        U is the bottleneck's sample, which for a Gaussian or categorical one is noisier than the served code.
        """
        if test.strata is not None:
            test = test.take(np.flatnonzero(test.strata >= 0))
        if not len(test):
            return {}
        values = in_chunks(self, self.data.through(self.extractor.front, test))
        nats = {
            "rate_bits": float(self.bottleneck.rate(values)),
            "relevance_bits": self.objective.relevance(self.network, self.bottleneck(values), test.y),
        }
        return {name: value / math.log(2) for name, value in nats.items() if value is not None}

    def _fit_and_prune(self, stage: str, effort: float) -> None:
        self.fit_bottleneck(stage, effort)
        if self.bottleneck.prunes:
            self.prune()
            self.fit_bottleneck(stage, effort)

    @torch.no_grad()
    def _answer_validation_rows(self) -> None:
        """Calibrate the heads on the validation rows, and keep those rows' codes and outputs by width."""
        self._codes = self._codes_by_width()
        codes = list(map(self.bottleneck.deterministic().dequantiser, self._codes))
        self.objective.calibrate(self.network, codes[-1], self._validation_rows)
        self._outputs = [self.data.labels.outputs(self.network, each) for each in codes if self.data.heads]

    def _held_out(self) -> dict[str, HeldOut]:
        """Each head's answers for the validation rows, at every width of the code."""
        if not self.data.heads:
            return {}
        *shorter, widest = map(partial(self.data.answers, self._validation_rows), self._codes, self._outputs)
        return {
            name: held._replace(shorter=tuple(each[name] for each in shorter))
            for name, held in widest.items()
        }

    def _codes_by_width(self) -> list[Tensor]:
        """The validation rows' float codes at each width, padded with zeros to the widest."""
        codes, code = self._float_codes(self._validation_rows), self.bottleneck.deterministic().code
        positions = torch.arange(code.dims, device=codes.device)
        return [codes * (positions < code.dims_at(width)) for width in code.widths]

    def _float_codes(self, rows: Tensor) -> Tensor:
        served = self.bottleneck.deterministic()
        levels: Tensor = served.quantiser(in_chunks(self, self.features[rows])[:, : served.inputs])
        low, step = map(float, served.code.quantiser.arrays)
        return low + step * levels

    def _served_codes(self, rows: Tensor) -> Tensor:
        codes: Tensor = self.bottleneck.deterministic().dequantiser(self._float_codes(rows))
        return codes

    def _attach(self, projection: nn.Linear, bottleneck: Bottleneck) -> None:
        """Take a new bottleneck with the layer that feeds it, and start new heads behind it."""
        self.projection, self.bottleneck = projection, bottleneck
        self._codes, self._outputs = list[Tensor](), list[Tensor]()
        self.network: nn.Module = self.objective.network(bottleneck, self.settings.head_layers)
        self.to(self.data.device)
