"""The parts of a report that only models with an embedder have."""

from collections.abc import Sequence

from dropneck.model.manifest import EmbedderTrial
from dropneck_training.baselines.full import FullModel
from dropneck_training.report.page import Bar, Section, Table


def plain_models(main: str, score: float, others: Sequence[FullModel]) -> Section:
    scores = {"this model": score, **{each.name: each.score.score for each in others}}
    best = max(1e-9, *scores.values())
    rows = [(name, Bar(own / best, f"{own:.3f}", name == "this model")) for name, own in scores.items()]
    text = (
        "The other models have no budget, and are scored on the same test rows. The verdict compares this "
        "model with the best of them."
    )
    return Section("Beside plain models", text, table=Table(("Model", main), rows))


def embedders(trials: Sequence[EmbedderTrial], main: str, has_labels: bool) -> Section:
    rows = [
        (
            each.title + (" (chosen)" if each.is_chosen else ""),
            each.shape or "all of it",
            each.score,
            each.test_score,
            f"{each.per_second:,.0f}" if each.per_second else "not timed",
        )
        for each in trials
    ]
    text = (
        "Each embedder is scored by a linear model on its features, before any code is made. The one listed "
        "after the whole embedder is chosen, unless another has a clearly lower loss on the validation rows."
        if has_labels
        else "Each embedder is scored by how many of the whole embedder's ten nearest training rows it "
        "finds, before any code is made. The pruned one that does best on the validation rows is chosen."
    )
    kind = trials[0].reads
    text += f" Speeds are for batches of raw {kind}s on one core of the machine that trained it."
    headings = (
        "Embedder",
        "What is left",
        f"Validation {main}",
        f"Test {main}",
        f"{kind.capitalize()}s a second",
    )
    return Section("The embedders that competed", text, table=Table(headings, rows))
