"""`dropneck inspect` and `dropneck evaluate`."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dropneck.cli.options import AllowDrift, LabelsFile, ModelFolder, Threshold, given, options_from
from dropneck.cli.terminal import out, show_facts, show_json, tell
from dropneck.errors import OptionError
from dropneck.io import ReadOptions
from dropneck.model import Runtime
from dropneck.model.codes import choice
from dropneck.model.findings import Finding
from dropneck.model.info import LATER, EmbedderInfo, ModelInfo, PictureEmbedderInfo, TargetInfo, score_text
from dropneck.model.manifest import Training

if TYPE_CHECKING:
    from dropneck.evaluation.comparison import Comparison
    from dropneck.evaluation.scores import Evaluation

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

_NAMES_SHOWN, _RIVALS_SHOWN, _MISTAKES_SHOWN = 60, 10, 10
_SCORE_HEADINGS = {
    **dict.fromkeys(["base_rate", "precision", "recall"], "Decision"),
    **dict.fromkeys(["coverage_90", "width_90"], "Interval"),
    **dict.fromkeys(["answered", "accuracy_answered"], "Abstain"),
}
_GROUPS_A_TABLE = 3
_WORSE = 3  # the exit code for a worse model; 1 is for bad input, and 2 for a bad option


def inspect(model: ModelFolder, json: AsJson = False) -> None:
    """Check a model, and show what it reads, keeps and scores."""
    loaded = Runtime.load(model)
    if json:
        show_json(loaded.info.model_dump_json(indent=2))
    else:
        show_facts(model_facts(loaded))


@options_from(ReadOptions)
def evaluate(
    model: ModelFolder,
    data: Annotated[
        Path,
        typer.Argument(help="Rows with the model's target column, or a folder for each class of pictures."),
    ],
    labels: LabelsFile = None,
    against: Annotated[
        Path | None,
        typer.Option(
            help="An older model folder. Exits with 3 if MODEL is clearly worse, has lost its threshold, "
            "or has another positive class."
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="Also score each group of rows that share this column's value. May be repeated."),
    ] = None,
    threshold: Threshold = None,
    json: AsJson = False,
    allow_drift: AllowDrift = False,
    **options: Any,
) -> None:
    """Score a model on other rows."""
    loaded, read = Runtime.load(model), ReadOptions(**given(options))
    from dropneck.evaluation import comparison, scores

    compared = old = None
    if against is None:
        found = scores.evaluate(loaded, data, labels, read, allow_drift, by or (), threshold)
    elif threshold is not None:
        raise OptionError("--against compares the models as they are stored, so it takes no --threshold")
    else:
        old = Runtime.load(against)
        found, compared = comparison.compare(loaded, old, data, labels, read, allow_drift, by or ())
    seen_by = [each for each in (loaded, old) if each and _was_trained_on(each, Path(data))]
    overlaps = [f"{each.name!r} was trained on this file, so its scores are too high" for each in seen_by]
    for warning in (*overlaps, *found.warnings):
        tell(f"warning: {warning}")
    if json:
        groups = [
            {"group": values, "rows": own.rows, "scores": own.scores, "intervals": own.intervals}
            for values, own in found.by
        ]
        content = {
            "model": loaded.name,
            "model_id": loaded.model_id,
            "rows": found.rows,
            "searched": found.searched or None,
            "scores": found.scores,
            "intervals": dict(found.intervals) or None,
            "groups": groups or None,
            "files": found.files or None,
            "against": asdict(compared) if compared else None,
        }
        show_json(dumps({name: value for name, value in content.items() if value is not None}, indent=2))
    else:
        show_facts(
            _evaluation_facts(loaded, found, threshold) + (_comparison_facts(compared) if compared else [])
        )
        _show_groups(found)
    if compared and compared.is_worse:
        raise typer.Exit(_WORSE)


def _was_trained_on(model: Runtime, data: Path) -> bool:
    """Whether the file has the hash that the model records of its training data."""
    if not (data.is_file() and model.manifest.training.data_hash):
        return False
    with data.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == model.manifest.training.data_hash


def _evaluation_facts(loaded: Runtime, found: "Evaluation", threshold: float | None) -> list[tuple[str, str]]:
    from dropneck.evaluation.scores import among

    scores, rows, searched = found.scores, found.rows, found.searched
    before = {name: f"  (at training: {score_text(value)})" for name, value in loaded.manifest.scores.items()}
    if threshold is not None:  # training's scores were at the stored threshold
        before = {}
    if searched and searched != (then := loaded.manifest.training.searched):
        # Recall falls as a collection grows, so training's is shown only beside one of the same size.
        before = {among(name, then): text for name, text in before.items() if then}
    lines = [
        (name, score_text(value, found.intervals.get(name)) + before.get(name, ""))
        for name, value in scores.items()
    ]
    if searched:
        lines.append(("Searched", f"{searched:,} rows, by the others"))
    if loaded.manifest.task == "classify":
        wrong = [each for each in found.files if str(each["label"]) not in ("None", str(each["prediction"]))]
        lines += [("Mistaken", "{file}: {prediction}".format(**each)) for each in wrong[:_MISTAKES_SHOWN]]
        if len(wrong) > _MISTAKES_SHOWN:
            lines.append(("Mistaken", f"{len(wrong) - _MISTAKES_SHOWN:,} more; --json lists every file"))
    return [
        ("Model", f"{loaded.name} ({loaded.model_id})"),
        *([] if threshold is None else [("Threshold", f"{threshold:g}")]),
        ("Rows", f"{rows:,}"),
        *lines,
    ]


def _show_groups(found: "Evaluation") -> None:
    """A column for each group and a line for each score, in tables of a few groups each."""
    for start in range(0, len(found.by), _GROUPS_A_TABLE):
        groups, scored = zip(*found.by[start : start + _GROUPS_A_TABLE], strict=True)
        lines = [[name, *(each[name] for each in groups)] for name in groups[0]]
        lines.append(["Rows", *(f"{each.rows:,}" for each in scored)])
        for name in found.scores:
            cells = [
                score_text(each.scores[name], each.intervals[name]) if name in each.scores else ""
                for each in scored
            ]
            if any(cells):
                lines.append([name, *cells])
        out.print()
        show_facts(lines)


def _comparison_facts(compared: "Comparison") -> list[tuple[str, str]]:
    from dropneck.evaluation.comparison import LEVEL_WITHIN

    facts = [("Against", f"{compared.model} ({compared.model_id})")]
    for heading, differences in (("Score", compared.differences), ("Decision", compared.decisions)):
        for each in differences:
            scores = f"{each.target}: {each.score} {each.new:.3f} against {each.old:.3f}"
            gain = f"{each.difference:+.4f} (95%: {each.low:+.4f} to {each.high:+.4f})"
            facts.append((heading, f"{scores}; {gain}, {each.verdict}"))
    changes = compared.changes or ["It takes the old model's rows, and gives the same fields."]
    facts += [("Clients", change) for change in changes if change not in compared.failures]
    reasons = {
        "worse": compared.failures,
        "unclear": ["Too few rows or groups to tell: an interval holds both 0 and differences that matter."],
        "better": ["A score is clearly higher, and none is clearly lower."],
        "level": [f"The scores are within {LEVEL_WITHIN} of the old model's."],
    }
    return facts + [(compared.verdict.capitalize(), reason) for reason in reasons[compared.verdict]]


def model_facts(model: Runtime) -> list[tuple[str, str]]:
    info, training = model.info, model.manifest.training
    job = ", ".join(map(_job, info.targets)) or info.task
    if info.code.distance and not info.targets:
        job += f" by {info.code.distance}"
    sizes = choice(info.code.widths or [info.code.bytes], ", ")
    unit = "byte" if info.code.bytes == 1 else "bytes"
    is_selected = bool({"keep", "max_cost", "encoder_kb", "window"} & training.options.keys()) or (
        model.manifest.is_imported and not model.inputs.keeps_all
    )
    facts = [
        ("Model", f"{info.name} ({info.model_id})"),
        *([("Extends", f"{', '.join(info.extends)}, whose codes it takes")] if info.extends else []),
        ("Task", job),
        *_text_facts(info),
        *_embedder_facts(model, "text"),
        *_picture_facts(model),
        *_embedder_facts(model, "picture"),
        *_window_facts(model),
        ("Kept", _kept(info, is_selected, model.inputs.noun)),
        *_selection_facts(info, training),
        ("Size", f"{info.input_bytes:,} → {sizes} {unit} a row"),
        *encoder_facts(model),
        *_score_lines(info, training),
    ]
    if training.searched:
        among = f"recall_at_10 is from a search among {training.searched:,} rows, and is lower among more."
        facts.append(("Search", among))
    if not model.is_for_search and "recall_at_10" in info.scores:
        lost = 1 - info.scores["recall_at_10"]
        caution = f"This code is for its label, and loses {lost:.0%} of a row's ten nearest neighbours."
        facts.append(("", f"{caution} To search for similar rows, train with --task similarity."))
    if bounds := training.bounds:
        relevance = (
            f"; relevance at least {bounds['relevance_bits']:.2f}" if "relevance_bits" in bounds else ""
        )
        facts.append(("Bounds", f"rate at most {bounds['rate_bits']:.2f} bits{relevance}"))
    if split := training.split:
        facts.append(("Split", f"{split} Brackets hold 95% intervals." if training.intervals else split))
    if made := info.training:
        facts.append(("Data", f"{made.rows:,} rows with the SHA-256 {made.data_hash[:16]}…, on {made.date}"))
    return facts + finding_facts(info.findings)


def finding_facts(findings: Iterable[Finding]) -> list[tuple[str, str]]:
    return [("Warning" if finding.is_warning else "Note", finding.message) for finding in findings]


def _text_facts(info: ModelInfo) -> list[tuple[str, str]]:
    if (embedder := info.embedder) is None:
        return []
    names = ", ".join(column.name for column in info.columns if column.kind == "text")
    text = f"{names}, by {embedder.name}: up to {embedder.max_tokens:,} tokens"
    if embedder.prompt:
        text += f", after the prompt {embedder.prompt!r}"
    if embedder.query_prompt != embedder.prompt:
        text += f"; a query gets the prompt {embedder.query_prompt!r}"
    return [("Text", text), ("Embedder", _origin(embedder))]


def _picture_facts(model: Runtime) -> list[tuple[str, str]]:
    if (embedder := model.info.picture_embedder) is None:
        return []
    names, products = ", ".join(model.inputs.names_of("picture")), model.inputs.embedders["picture"].products
    height, width = embedder.size
    text = f"{names}, by {embedder.name}: {height} × {width} pixels, with {products} products"
    return [("Picture", text), ("Embedder", _origin(embedder))]


def _window_facts(model: Runtime) -> list[tuple[str, str]]:
    if (block := model.inputs.window) is None:
        return []
    cutting = block.cutting
    within = f", within each {cutting.series!r}" if cutting.series else ""
    return [("Window", f"{cutting.length:,} samples; one starts every {cutting.step:,}{within}")]


def _origin(embedder: EmbedderInfo | PictureEmbedderInfo) -> str:
    return f"revision {embedder.revision or 'unknown'}, licence {embedder.licence or 'unknown'}"


def _embedder_facts(model: Runtime, kind: str) -> list[tuple[str, str]]:
    """What training made of the embedder for a `kind` of column, and what that gained and cost."""
    contest, record = model.manifest.training.contests.get(kind), model.inputs.embedders.get(kind)
    if record is None or contest is None:
        return []
    whole, chosen, size = contest.whole, contest.chosen, sum(map(model.files.size, model.files))
    form = f"{chosen.name} ({chosen.shape})" if contest.is_cut else f"whole, with {record.products} products"
    if kind == "text":
        form += f", {'with' if record.words_file else 'without'} word scores"
    facts = [("Features", f"{form}; the folder takes {size / 1e6:.1f} MB")]
    if speedup := contest.speedup:
        speed = f"{chosen.per_second:,.0f} {kind}s a second on one core"
        if contest.is_cut:
            speed += f", {speedup:.3g} times the whole embedder's {whole.per_second:,.0f} in float32"
        facts.append(("Speed", speed))
    if contest.is_cut and not model.manifest.extends:  # an extended model has a different main score
        main, before = next(iter(model.manifest.scores)), "with a linear model and no code"
        if model.is_for_search:
            before = "among the training rows, with no code"
        scores = ", ".join(f"{each.name} {score_text(each.test_score)}" for each in contest.trials)
        facts.append(("Compared", f"test {main} {before}: {scores}"))
    return facts


def encoder_facts(model: Runtime) -> list[tuple[str, str]]:
    shape = model.manifest.encoder.integer
    return [("Encoder", f"{shape.bytes:,} bytes of int8 layers: {shape.layout}")] if shape else []


def _selection_facts(info: ModelInfo, training: Training) -> list[tuple[str, str]]:
    facts = [] if training.cost is None else [("Cost", f"{training.cost:.10g}")]
    if training.chosen:
        kept = sorted(info.kept_columns, key=lambda name: -training.chosen.get(name, 0))[:_NAMES_SHOWN]
        others = [
            name for name, count in training.chosen.items() if count > 1 and name not in info.kept_columns
        ]
        own, rivals = (
            ", ".join(f"{name} {training.chosen.get(name, 0)}" for name in names)
            for names in (kept, others[:_RIVALS_SHOWN])
        )
        text = f"in how many of {training.folds} folds: {own}"
        facts.append(("Chosen", f"{text}; not kept: {rivals}" if others else text))
    if training.method:
        facts.append(("Method", training.method))
    return facts


def _job(target: TargetInfo) -> str:
    noun = "labels" if target.task == "multilabel" else "classes"
    return f"{target.task} {target.name}" + (f" ({len(target.classes)} {noun})" if target.classes else "")


def _score_lines(info: ModelInfo, training: Training) -> list[tuple[str, str]]:
    """A line for each target, and another for what it decides: its positive class, or its intervals."""
    targets, lines = {each.name: each for each in info.targets}, dict[tuple[str, str], list[str]]()
    for key, value in info.scores.items():
        target, _, name = key.rpartition(".")
        heading, about = _SCORE_HEADINGS.get(name, "Score"), f"{target}: " if target else ""
        if name.endswith(LATER):
            heading, name = "Later rows", name.removesuffix(LATER)
        if heading == "Decision":
            own = targets.get(target, info.targets[0])
            threshold = 0.5 if own.threshold is None else own.threshold
            about += f"predicts {own.positive!r} from a probability of {threshold}; "
        if heading == "Abstain":
            about += f"unsure below a confidence of {targets.get(target, info.targets[0]).unsure_below}; "
        lines.setdefault((heading, about), []).append(
            f"{name} {score_text(value, training.intervals.get(key))}"
        )
    return [(heading, about + ", ".join(each)) for (heading, about), each in lines.items()]


def _kept(info: ModelInfo, is_selected: bool, noun: str) -> str:
    code, kept = info.code, info.kept_columns
    names = ", ".join(kept[:_NAMES_SHOWN]) + (", …" if len(kept) > _NAMES_SHOWN else "")
    columns = f"{len(kept)} of {len(info.input_columns)} {noun}s: {names}"
    if info.mode == "select":
        return columns
    if (embedder := info.embedder or info.picture_embedder) and len(info.input_columns) == 1:
        return f"{code.layout}, learned from {embedder.dims} embedded values"
    source = columns if is_selected else f"{len(kept)} columns"
    return f"{code.layout}, learned from {source}"
