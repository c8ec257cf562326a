"""Whether the budget was enough: the sentence that a report opens with."""

import math

from dropneck.evaluation.metrics import Estimate
from dropneck.evaluation.scores import RECALL, RESCORED, at_width
from dropneck.io import counted
from dropneck.model.findings import FindingCode
from dropneck.model.info import score_name
from dropneck.model.manifest import KB, Manifest, Training
from dropneck.train_options import TOLERANCE
from dropneck_training.baselines.full import Shortfall
from dropneck_training.heads.threshold import depends_on_threshold
from dropneck_training.report.page import Verdict
from dropneck_training.select.size_curve import Curve

UNJUDGED = "The budget cannot be judged."

_MAX_POSSIBLE_LOSS = 0.05  # a budget is not called enough if it may have lost more of the main score
_GOOD_RECALL = 0.9
_GUESSING: set[FindingCode] = {"no_signal", "too_few_rows"}


def verdict(manifest: Manifest, shortfall: Shortfall | None, curve: Curve, usable_columns: int) -> Verdict:
    """`curve` is empty unless columns were selected."""
    budget = _budget(manifest)
    if not manifest.targets:
        return _of_search(manifest, budget)
    (main, score), tolerance = next(iter(manifest.scores.items())), _tolerance(manifest)
    facts = _facts(manifest, shortfall)
    lost, margin = (shortfall.difference.score, 2 * shortfall.difference.error) if shortfall else (0, 0)
    is_whole = manifest.mode == "select" and len(manifest.inputs.kept) == usable_columns
    larger = None if is_whole else _larger_that_wins(manifest, curve, tolerance)
    if lost > max(tolerance, margin) and not is_whole:
        return Verdict(False, f"{budget} was not enough.", f"{facts}. A larger budget may close the gap.")
    if lacks_signal(manifest) and not larger:
        return Verdict(None, UNJUDGED, f"{facts}. That is not clearly better than guessing.")
    if is_whole:
        return Verdict(True, "The model reads every column that it was allowed to.", f"{facts}.")
    if larger:
        size = spent_text(larger, manifest.training)
        gain = curve[larger].score - _at_budget(manifest, curve).score
        facts += f". In cross-validation, a quick model gains {gain:.3f} by going to {size}."
        if curve[larger].score > manifest.training.intervals[main][1]:
            return Verdict(False, f"{budget} was not enough.", facts)
        return Verdict(None, f"{budget} may have been enough.", facts)
    if lost > tolerance or lost + margin > max(tolerance, _MAX_POSSIBLE_LOSS):
        noise = f"With so few test rows, that difference is only known to ±{margin:.3f}"
        return Verdict(None, f"{budget} may have been enough.", f"{facts}. {noise}.")
    facts += "." if shortfall else ", and no larger budget did clearly better in cross-validation."
    for width in manifest.code.widths[:-1]:
        if (own := manifest.scores[at_width(main, width)]) >= score - tolerance:
            start = "byte" if width == 1 else f"{width} bytes"
            facts += f" The code's first {start} would do, at {own:.3f}."
            break
    return Verdict(True, f"{budget} was enough.", facts)


def spent(manifest: Manifest) -> float:
    """What the model spent on columns: their cost, or else their number."""
    return len(manifest.inputs.kept) if manifest.training.cost is None else manifest.training.cost


def spent_text(size: float, training: Training) -> str:
    return counted(size, "column") if training.cost is None else f"a cost of {size:.10g}"


def lacks_signal(manifest: Manifest) -> bool:
    """Whether none of the model's targets is predicted clearly better than by guessing."""
    guessed = {each.target for each in manifest.training.findings if each.code in _GUESSING}
    return bool(manifest.targets) and all(head.name in guessed for head in manifest.targets)


def _tolerance(manifest: Manifest) -> float:
    return float(str(manifest.training.options.get("tolerance", TOLERANCE)))


def _facts(manifest: Manifest, shortfall: Shortfall | None) -> str:
    """The model's main score beside the full model's, as a sentence without its full stop."""
    main, score = next(iter(manifest.scores.items()))
    if shortfall is None:
        return f"The model's {score_name(main)} is {score:.3f}"
    start = "The"
    if any(map(depends_on_threshold, manifest.targets)):
        start = "At the best threshold for each, the"
        score = shortfall.full_score - shortfall.difference.score
    return (
        f"{start} model's {score_name(main)} is {score:.3f}, and {shortfall.full_model} gets "
        f"{shortfall.full_score:.3f} on the same rows"
    )


def _budget(manifest: Manifest) -> str:
    columns, cost = counted(len(manifest.inputs.kept), manifest.inputs.noun), manifest.training.cost
    if cost is not None:
        columns += f" that cost {cost:.10g}"
    if manifest.mode == "select":
        return f"A budget of {columns}"
    budget = f"A budget of {counted(manifest.code.bytes, 'byte')}"
    if (speedup := manifest.training.options.get("speedup", 1)) != 1:
        return f"{budget} at a speedup of {speedup:g}"
    sources = [f"a {shape.bytes / KB:.3g} KB encoder"] if (shape := manifest.encoder.integer) else []
    if {"keep", "max_cost"} & manifest.training.options.keys():
        sources.append(columns)
    return f"{budget} from {' on '.join(sources)}" if sources else budget


def _at_budget(manifest: Manifest, curve: Curve) -> Estimate:
    return curve[min(curve, key=lambda size: abs(size - spent(manifest)))]


def _larger_that_wins(manifest: Manifest, curve: Curve, tolerance: float) -> float | None:
    """The smallest larger budget at which the quick model scores clearly higher than at the model's own."""
    if not curve:
        return None
    own = _at_budget(manifest, curve)
    wins = (
        size
        for size, (score, error) in sorted(curve.items())
        if size > spent(manifest) and score - own.score > max(tolerance, 2 * math.hypot(error, own.error))
    )
    return next(wins, None)


def _of_search(manifest: Manifest, budget: str) -> Verdict:
    recall, rescored = manifest.scores[RECALL], manifest.scores[RESCORED]
    facts = (
        f"Among {manifest.training.searched:,} rows, the codes find {recall:.0%} of a row's ten nearest "
        f"neighbours, and {rescored:.0%} if the full rows rerank their first fifty. A recall of "
        f"{_GOOD_RECALL:.0%} counts as enough here. Expect less in a larger collection."
    )
    if recall >= _GOOD_RECALL:
        return Verdict(True, f"{budget} was enough.", facts)
    if rescored >= _GOOD_RECALL:
        return Verdict(None, f"{budget} was enough only for a search that reranks.", facts)
    return Verdict(False, f"{budget} was not enough.", facts)
