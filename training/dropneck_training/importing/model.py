"""From a user's ONNX graphs and a sample to a checked and scored model, and its folder."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dropneck import Model
from dropneck.arrays import Values
from dropneck.errors import ExportError, OptionError
from dropneck.evaluation.metrics import Estimate, choices
from dropneck.evaluation.scores import head_scores, outputs_to_score
from dropneck.io import counted
from dropneck.model.findings import Finding
from dropneck.model.folder import REPORT
from dropneck.model.info import score_name, score_text
from dropneck.model.inputs import ColumnsBlock, Inputs
from dropneck.model.session import agree
from dropneck.train_options import ImportOptions
from dropneck_training.data import Split
from dropneck_training.detector import fit_detector
from dropneck_training.export.assembly import annotated
from dropneck_training.export.folder import check_destination, save
from dropneck_training.graphs.builder import applied
from dropneck_training.importing.heads import Heads, heads_for
from dropneck_training.importing.network import Network, ShapeError, handles_missing, read_onnx
from dropneck_training.importing.quantising import scalar_code
from dropneck_training.importing.sample import Sample
from dropneck_training.importing.stages import Stages, filled
from dropneck_training.report.heads_only import heads_report
from dropneck_training.report.page import Verdict


def import_files(
    encoder: Path,
    decoder: Path | None,
    data: Any,
    labels: Any,
    options: ImportOptions,
    out: Path,
    force: bool,
) -> Model:
    check_destination(out, force)
    graphs = read_onnx(encoder), None if decoder is None else read_onnx(decoder)
    sample = Sample.read(data, labels, options)
    return save(imported(*graphs, sample, options, "ONNX"), out, force)


def imported(
    encoder: onnx.ModelProto,
    decoder: onnx.ModelProto | None,
    sample: Sample,
    options: ImportOptions,
    origin: str,
) -> Model:
    """The model, with its report. `origin` says what kind of networks they were."""
    if decoder is None and options.classes:
        raise OptionError("--classes names the outputs of a decoder, and there is none")
    whole, heads = _as_given(encoder, decoder, sample, options)
    stages = whole.pruned()
    rows = Split(
        stages.rows, np.arange(len(stages.rows)), stages.inputs.dtype, np.empty((len(stages.rows), 0))
    )
    detector = fit_detector(stages.inputs, rows, None, seed=0)
    model = stages.model(heads, None, detector)
    _check(model, stages, heads)
    findings = _removal_findings(whole, stages)
    scores, outputs = _scored(model, stages, heads)
    if options.bits:
        unrounded = scores, outputs
        model = stages.model(heads, scalar_code(stages.values, options.bits), detector)
        scores, outputs = _scored(model, stages, heads)
        findings.append(_cost_of_bits(model, stages, unrounded, (scores, outputs)))
    labelled = int(heads.is_labelled.sum()) if heads else 0
    split = (
        f"Scored on the sample's {counted(labelled, 'labelled row')}. If the network was trained on those, "
        "it will do worse on others."
    )
    training = sample.record.changed(
        options=options.model_dump(mode="json", include={"bits"}, exclude_none=True),
        method=f"imported from {origin}, with no training",
        split=split if scores else "",
        intervals={name: each.interval(name) for name, each in scores.items()},
        findings=tuple(findings),
    )
    model = annotated(model, {name: each.score for name, each in scores.items()}, training)
    verdict = Verdict(
        None,
        "This model was imported, so it was not compared with any other.",
        f"On the sample's {counted(len(stages.rows), 'row')} it gave the network's own answers"
        + (", before its code was rounded." if options.bits else "."),
    )
    y = heads.y[heads.is_labelled] if heads else np.empty((0, 0))
    shown = [each[heads.is_labelled] for each in outputs] if heads else []
    page = heads_report(model.manifest, verdict, model.manifest.targets, shown, y)
    return Model(model.name, {**model.files, REPORT: page.encode()})


def _as_given(
    encoder: onnx.ModelProto, decoder: onnx.ModelProto | None, sample: Sample, options: ImportOptions
) -> tuple[Stages, Heads | None]:
    inputs = sample.inputs if handles_missing(encoder) else _without_gaps(sample.inputs)
    try:
        first = Network(encoder, "the encoder", sample.shape, inputs.dtype)
    except ShapeError as error:
        advice = "; name the labels with --target, or the inputs with --columns" if inputs.columns else ""
        raise ShapeError(f"{error} from the sample{advice}") from None
    values = first.checked(filled(inputs, sample.rows))
    if decoder is None:
        return Stages(inputs, sample.rows, first.model, values, None, None), None
    second = Network(decoder, "the decoder", values.shape[1:], "float32")
    outputs = second.checked(values)
    heads = heads_for(outputs, second.last_operator, sample.labels, options)
    return Stages(inputs, sample.rows, first.model, values, second.model, outputs), heads


def _without_gaps(inputs: Inputs) -> Inputs:
    """For a network that does not handle NaN, make the model fill each missing value and warn about it."""
    (block,) = inputs.blocks
    if not isinstance(block, ColumnsBlock):
        return inputs
    columns = tuple(column.changed(has_gaps=False) for column in block.columns)
    return inputs.changed(blocks=(block.changed(columns=columns),))


def _check(model: Model, stages: Stages, heads: Heads | None) -> None:
    """The model must repeat what the networks gave before anything was removed from them."""
    codes, *outputs = model.run_all(model.plan("float", predicts=bool(heads)), stages.rows)
    is_same = agree(codes, stages.values)
    if heads and stages.outputs is not None:
        is_same &= agree(np.hstack(outputs), applied(heads, stages.outputs, np.float32))
    if not is_same:
        raise ExportError("without what its gates drop, the network gives other answers; nothing was written")


def _scored(model: Model, stages: Stages, heads: Heads | None) -> tuple[dict[str, Estimate], list[Values]]:
    if heads is None:
        return {}, []
    outputs = outputs_to_score(model, stages.rows)
    return head_scores(heads.heads, outputs, heads.y), outputs


def _removal_findings(whole: Stages, left: Stages) -> list[Finding]:
    pairs = {
        "inputs": (whole.inputs.width, left.inputs.width),
        "values of the code": (whole.values.shape[1], left.values.shape[1]),
        "weights": (whole.weights, left.weights),
    }
    told = [f"{after:,} of {before:,} {name}" for name, (before, after) in pairs.items() if after < before]
    if not told:
        return []
    return [Finding.note("weights_removed", f"Left after removing what the gates drop: {', '.join(told)}.")]


def _cost_of_bits(
    model: Model,
    stages: Stages,
    before: tuple[dict[str, Estimate], list[Values]],
    after: tuple[dict[str, Estimate], list[Values]],
) -> Finding:
    code, values = model.code, stages.values.astype(np.float64)
    moved = np.linalg.norm(model.run_all(model.plan("float"), stages.rows)[0] - values)
    error = moved / (np.linalg.norm(values - values.mean(axis=0)) or 1)
    message = (
        f"At {counted(code.bits, 'bit')} a value, a code takes {counted(code.bytes, 'byte')} in place of "
        f"{4 * code.dims:,}. On the sample, rounding moves the codes by {error:.1%} of their spread"
    )
    for head, old, new in zip(model.manifest.targets, before[1], after[1], strict=True):
        if head.kind == "classify":
            changed = np.mean(choices(head, old) != choices(head, new))
            message += f", and changes the class of {changed:.1%} of the rows"
    for name, found in list(after[0].items())[:1]:
        unrounded, rounded = score_text(before[0][name].score), score_text(found.score)
        message += f". Its {score_name(name)} goes from {unrounded} to {rounded}"
    return Finding.note("cost_of_bits", f"{message}.")
