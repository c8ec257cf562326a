"""--extend: new heads on a frozen model's code, and the record of the model that has both old and new."""

from dataclasses import replace
from typing import TYPE_CHECKING

from dropneck import Model
from dropneck.evaluation.comparison import broken_decisions, changes_for_clients
from dropneck.evaluation.metrics import MEAN
from dropneck.evaluation.scores import RECALL, at_width, knowing_sets
from dropneck.model import Runtime
from dropneck.model.findings import Finding
from dropneck.model.info import score_name, score_text
from dropneck.model.manifest import Manifest
from dropneck.train_options import TrainOptions
from dropneck_training.export.assembly import annotated
from dropneck_training.export.graft import grafted, name_in
from dropneck_training.model_fitting import Trained, fit_model
from dropneck_training.plan import Plan
from dropneck_training.preparation import Prepared

if TYPE_CHECKING:
    from dropneck_training.report.page import Verdict

# The stored options that made the code. They stay with it, so that --like can repeat them.
_ABOUT_THE_CODE = {
    "bytes",
    "bits",
    "beta",
    "keep",
    "max_cost",
    "encoder_kb",
    "bottleneck",
    "text",
    "picture",
    "speedup",
    "window",
    "step",
    "series",
}

_Scores = dict[str, tuple[float, tuple[float, float] | None]]
"""Each score by name, with its confidence interval."""


def extend_model(prepared: Prepared, plan: Plan, base: Runtime) -> Trained:
    """Fit new heads on the frozen code and join them to `base`. A nested code gets heads for each width."""
    code, dims = base.code, prepared.dataset.inputs.width
    for head in prepared.dataset.heads:
        name_in(base, head.name)
    shorter = {code.dims_at(width): width for width in code.widths if code.dims_at(width) < dims}
    narrower = {size: fit_model(_cut(prepared, size), plan).model for size in shorter}
    trained = fit_model(prepared, plan)
    model = grafted(base, {**narrower, dims: trained.model})

    scores = _renamed(trained.model.manifest, model, base)
    main, own_main = next(iter(scores)), next(iter(trained.model.manifest.scores))
    for size, each in narrower.items():
        scores[at_width(main, shorter[size])] = _scores_of(each.manifest)[own_main]
    new = {name_in(base, head.name) for head in trained.model.manifest.targets}
    kept = {head.name for head in base.manifest.targets} - new
    for name, score in _renamed(base.manifest, model, base).items():
        if name.startswith(RECALL) or name.rpartition(".")[0] in kept:
            scores[name] = score

    before, now = base.manifest.training, trained.model.manifest.training
    findings = [
        *now.findings,
        *(each for each in before.findings if each.is_warning and each.target in kept),
        *_findings(model.manifest, base, plan),
    ]
    options = {name: now.options[name] for name in now.options.keys() - {"mode", *_ABOUT_THE_CODE}}
    options |= {name: before.options[name] for name in before.options.keys() & _ABOUT_THE_CODE}
    training = now.changed(
        options={name: options[name] for name in TrainOptions.model_fields if name in options},
        method=f"the encoder of {base.name} ({base.model_id}); {now.method}",
        embedders=before.embedders,
        cost=before.cost,
        searched=before.searched,
        intervals={name: ends for name, (_, ends) in scores.items() if ends},
        findings=tuple(sorted(findings, key=lambda finding: not finding.is_warning)),
    )
    return replace(
        trained, model=annotated(model, {name: each[0] for name, each in scores.items()}, training)
    )


def extension_report(prepared: Prepared, trained: Trained) -> tuple[str, "Verdict"]:
    from dropneck_training.report.heads_only import heads_report  # matplotlib is slow to import
    from dropneck_training.report.page import Verdict

    manifest, dataset = trained.model.manifest, prepared.dataset
    assert dataset.plan.base
    by_name = {head.name: head for head in manifest.targets}
    heads = knowing_sets(
        [by_name[name_in(dataset.plan.base, head.name)] for head in dataset.heads], dataset.heads
    )
    main, score = next(iter(manifest.scores.items()))
    verdict = Verdict(
        None,
        f"From the frozen code, {score_name(main)} is {score_text(score)}.",
        "A code holds only what its own training kept, so a model that is trained on the rows may do better.",
    )
    page = heads_report(manifest, verdict, heads, trained.outputs, dataset.test.y, dataset.test.weights)
    return page, verdict


def _cut(prepared: Prepared, dims: int) -> Prepared:
    """Keep only the first `dims` values of the code."""
    holdouts = tuple(_cut(each, dims) for each in prepared.holdouts)
    first = tuple(at for at, position in enumerate(prepared.data.stored) if position < dims)
    return replace(prepared, data=prepared.data.only(first), holdouts=holdouts)


def _scores_of(manifest: Manifest) -> _Scores:
    return {name: (score, manifest.training.intervals.get(name)) for name, score in manifest.scores.items()}


def _renamed(part: Manifest, whole: Model, base: Runtime) -> _Scores:
    """The scores of the old or the new heads, under the names that they have in the `whole` model.

    A mean over some of its heads would pass for that of all, so it is left out.
    """
    renamed, has_several = {}, len(whole.manifest.targets) > 1
    for key, score in _scores_of(part).items():
        target, _, name = key.rpartition(".")
        if key.startswith(RECALL):
            renamed[key] = score
        elif target or not key.startswith(MEAN):
            target = name_in(base, target or part.targets[0].name)
            renamed[f"{target}.{name}" if has_several else name] = score
    return renamed


def _findings(new: Manifest, base: Runtime, plan: Plan) -> list[Finding]:
    broken = broken_decisions(new, base.manifest)
    findings = [
        Finding(
            code="clients_affected",
            message=f"Clients of {base.name!r} will find a change. {change}",
            is_warning=change in broken,
        )
        for change in (changes_for_clients(new, base.manifest) if base.manifest.targets else ())
    ]
    if not base.is_for_search and new.mode == "compress" and plan.test is None:
        message = (
            f"If the encoder of {base.name!r} was trained on these rows, and its target is related to "
            "the new one, the new scores are too high. To be sure, give --test rows that it never saw."
        )
        findings.append(Finding.note("encoder_may_know_rows", message))
    return findings
