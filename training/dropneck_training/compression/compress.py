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

_DEPTHS = (1, 2, 3, 4, 6, 8)
_USUAL_BITS = 4
_MARGIN = 0.02
"""A pilot must win by this much of its loss to move a choice, since pilots are noisy."""
_NOISE_MARGIN = 0.2
"""A pilot ends before overfitting sets in, so it flatters training without noise."""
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
        return compressor.pilot(f"Trying {budget.dims[-1]} × {budget.bits} bits")

    def _regularised(self, budget: Budget) -> Recipe:
        """Noise helps wide data with few rows, and blurs narrow data or a precise target."""
        plain, noisy = Recipe(budget, False), Recipe(budget, True)
        if not self.workshop.can_regularise:
            return plain
        return plain if self._pilot(plain).loss < self._pilot(noisy).loss - _NOISE_MARGIN else noisy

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
        """Double the size until it is enough, and then halve the gap to within a quarter."""
        tolerance, most = self.options.tolerance, min(MOST_BYTES, self.workshop.features)
        regularised = self._regularised(Budget(_USUAL_BITS, (8,))).regularised
        reference = self._uncompressed_score(regularised)

        def at(size: int) -> tuple[Recipe, float]:
            recipe = Recipe(Budget(_USUAL_BITS, (size,)), regularised)
            if size == most or self._pilot(recipe).score >= reference - 5 * tolerance:  # near enough to tune
                recipe = self._best_bits(recipe)
            return recipe, self._pilot(recipe).score

        too_few, size, goal = 0, 1, reference - tolerance
        while at(size)[1] < goal and size < most:
            too_few, size = size, min(2 * size, most)
        while at(size)[1] >= goal and size - too_few > max(1, size // 4):
            middle = (too_few + size) // 2
            too_few, size = (too_few, middle) if at(middle)[1] >= goal else (middle, size)
        recipe, score = at(size)
        found = f"Chose {size} as the fewest bytes" if score >= goal else f"No size up to {size} bytes came"
        scores = f"{score:.3f} against {reference:.3f} on validation rows"
        return recipe, (f"{found} within {tolerance:g} of the uncompressed model: {scores}.",)

    def _uncompressed_score(self, regularised: bool) -> float:
        if self.workshop.dataset.target is None:
            return 1.0  # the full rows find all their own neighbours
        wide = self.workshop.compressor(UniformChannel(_UNCOMPRESSED), regularised)
        return wide.pilot("Training without a bottleneck").score
