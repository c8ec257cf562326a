"""The report of a model that had no budget to spend, because it was imported or extends another."""

from collections.abc import Sequence

from dropneck.arrays import Values
from dropneck.model.heads import Head
from dropneck.model.manifest import Manifest
from dropneck_training.report.heads import all_scores, purpose, size_and_score, target_sections
from dropneck_training.report.page import Verdict, render


def heads_report(
    manifest: Manifest,
    verdict: Verdict,
    heads: Sequence[Head],
    outputs: Sequence[Values],
    y: Values,
    weights: Values | None = None,
) -> str:
    """`outputs` are those of the `heads` that were scored, for the rows of `y`."""
    sections = [*target_sections(heads, outputs, y, weights)]
    return render(
        f"A model {purpose(manifest)}",
        f"Model {manifest.model_id} · {manifest.training.method}",
        verdict,
        size_and_score(manifest, len(y)),
        manifest.training.findings,
        [*sections, all_scores(manifest)] if manifest.scores else sections,
    )
