"""From a budget to a trained code: choose its size, its bits and its regulariser, and then train it."""

from dataclasses import dataclass, replace
from functools import cache

from dropneck.train_options import MOST_BYTES, TrainOptions
from dropneck_training.bottlenecks import CHANNELS, Budget
from dropneck_training.bottlenecks.uniform import UniformChannel
from dropneck_training.compression.bounds import bounds
from dropneck_training.compression.workshop import Workshop
from dropneck_training.objectives.goal import Verdict
from dropneck_training.outcome import Outcome

_PILOT_EFFORT = 0.25
_DEPTHS = (1, 2, 3, 4, 6, 8)
_USUAL_BITS = 4
_MARGIN = 0.02
"""A pilot must win by this much of its loss to move a choice, since pilots are noisy."""
_UNCOMPRESSED = Budget(8, (128,))


@dataclass(frozen=True)
class Recipe:
    budget: Budget
    regularised: bool


@dataclass(frozen=True, kw_only=True)
class Compression(Outcome):
    workshop: Workshop
    recipe: Recipe


def compress(workshop: Workshop, options: TrainOptions) -> Compression:
    recipe, notes = _Planner(workshop, options).plan()
    channel = CHANNELS[options.bottleneck](recipe.budget)
    compressor = workshop.compressor(channel, recipe.regularised).learn("Training the code")
    facts = {"bounds": bounds(compressor, workshop.dataset, options.seed)}
    networks = compressor.networks(workshop.dataset.inputs)
    return Compression(
        networks=networks, rows=len(workshop.part), notes=notes, facts=facts, workshop=workshop, recipe=recipe
    )


class _Planner:
    """Chooses by short pilot runs, judged on validation rows."""

    def __init__(self, workshop: Workshop, options: TrainOptions) -> None:
        self.workshop, self.options = workshop, options
        self._pilot = cache(self._run_pilot)

    def plan(self) -> tuple[Recipe, tuple[str, ...]]:
        options = self.options
        if options.beta is not None:  # the objective is then β's alone, with nothing added
            return Recipe(
                Budget(8 if self.workshop.dataset.task == "regress" else _USUAL_BITS, beta=options.beta),
                False,
            ), ()
        if options.bytes:
            recipe = self._regularised(Budget(_USUAL_BITS, tuple(sorted(set(options.bytes)))))
            return self._best_bits(recipe), ()
        return self._fewest_bytes()

    def _run_pilot(self, recipe: Recipe) -> Verdict:
        budget = recipe.budget
        compressor = self.workshop.compressor(CHANNELS[self.options.bottleneck](budget), recipe.regularised)
        return compressor.learn(f"Trying {budget.dims[-1]} × {budget.bits} bits", _PILOT_EFFORT).judge()

    def _regularised(self, budget: Budget) -> Recipe:
        """Noise helps wide data with few rows, and blurs narrow data or a precise target."""
        plain, noisy = Recipe(budget, False), Recipe(budget, True)
        if not self.workshop.can_regularise:
            return plain
        return plain if self._pilot(plain).loss < self._pilot(noisy).loss - _MARGIN else noisy

    def _best_bits(self, recipe: Recipe) -> Recipe:
        """Walk from the usual depth towards fewer bits, or else towards more, for as long as that helps."""
        start = _DEPTHS.index(_USUAL_BITS)
        for depths in (_DEPTHS[:start][::-1], _DEPTHS[start + 1 :]):
            best = recipe
            for bits in depths:
                other = replace(recipe, budget=replace(recipe.budget, bits=bits))
                if self._pilot(other).loss > self._pilot(best).loss - _MARGIN:
                    break
                best = other
            if best != recipe:
                return best
        return recipe

    def _fewest_bytes(self) -> tuple[Recipe, tuple[str, ...]]:
        """Double the size until it is enough. Without labels, the uncompressed rows have a recall of 1."""
        workshop, tolerance = self.workshop, self.options.tolerance
        regularised = self._regularised(Budget(_USUAL_BITS, (8,))).regularised
        reference = 1.0
        if workshop.dataset.target:
            wide = workshop.compressor(UniformChannel(_UNCOMPRESSED), regularised)
            reference = wide.learn("Training without a bottleneck", _PILOT_EFFORT).judge().score
        most = min(MOST_BYTES, workshop.features)
        for size in (*(2**power for power in range(most.bit_length()) if 2**power < most), most):
            recipe = Recipe(Budget(_USUAL_BITS, (size,)), regularised)
            if self._pilot(recipe).score >= reference - 5 * tolerance or size == most:  # near enough to tune
                recipe = self._best_bits(recipe)
            if (score := self._pilot(recipe).score) >= reference - tolerance:
                found = f"Chose {size} as the fewest bytes"
                break
        else:
            found = f"Stopped at {most} bytes, and no size came"
        return recipe, (
            f"{found} within {tolerance:g} of the uncompressed model: {score:.3f} against {reference:.3f} "
            "on validation rows.",
        )
