"""The data of --window: a long table that is cut into windows, or an array that is cut already."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataError, OptionError
from dropneck.io import Chunk, Names, Source, open_source
from dropneck.io.field import Field
from dropneck.io.windows import Cutter, as_table, is_key
from dropneck.model.findings import Finding
from dropneck.model.inputs.window import Cutting
from dropneck_training.data.checks import NamedColumns, check_columns
from dropneck_training.data.keys import group_numbers
from dropneck_training.data.record import training_record
from dropneck_training.data.roles import Roles, target_fields, target_names_in, task_of
from dropneck_training.data.spans import Spans
from dropneck_training.data.windows import WindowSchema, sort_columns
from dropneck_training.plan import Plan
from dropneck_training.plan.rules import ARRAY

_MAX_CELLS = 500_000_000  # 2 GB of windows


def read_window_roles(data: Any, plan: Plan) -> Roles:
    plan, source = plan.knowing(ARRAY), _opened(data, plan)
    assert plan.window
    target_columns = target_names_in(source, plan)
    chunk = source.whole(source.names.unique)
    targets, target_columns = target_fields(source, chunk, target_columns, plan)
    record = training_record(data, chunk, plan.y, targets)
    names = list(chunk.fields) if chunk.array is None else _channel_names(chunk.array, plan)
    target_names = [each.name for each in targets]
    named = NamedColumns.find(
        plan, Names(dict.fromkeys([*names, *source.names, *target_names])), source.title
    )
    series = source.find(plan.series) if plan.series else None
    if series in target_columns:
        raise OptionError(f"--series names the target {series!r}; windows end where a label changes anyway")
    taken = {series, named.group, named.weight, *target_columns}
    candidates = [name for name in names if name not in {*taken, named.order, *named.ignored}]
    if named.listed is not None:
        candidates = [name for name in candidates if name in named.listed]
    required = named.required
    if plan.old:
        candidates = required = [Names(names).find(name, source.title) for name in plan.old.inputs.kept_names]
    check_columns(plan, named, candidates, target_columns, target_names)
    cutting = Cutting(length=plan.window, step=plan.step or plan.window // 2, series=series)
    keys = [None if name is None else chunk.field(name) for name in (named.group, named.order, named.weight)]
    findings = list[Finding]()

    if chunk.array is not None:
        windows = chunk.array if candidates == names else chunk.array[..., list(map(names.index, candidates))]
        schema = WindowSchema(windows, chunk.origin, cutting, tuple(names), candidates, ())
        spans = Spans.found(windows)
        if series:
            spans = spans.within(group_numbers(chunk.field(series)), f"recordings of {series!r}")
    else:
        steady = [each for each in (*targets, keys[0]) if each and is_key(each, plan.window)]
        others = [field for name, field in chunk.fields.items() if name not in taken]
        recordings = group_numbers(chunk.fields[series]) if series else None
        if not others:
            raise DataError("no column is left as a channel")
        found = sort_columns(others, candidates, required, recordings, steady, plan.window)
        kept = candidates if plan.old else found.channels
        cutting, findings = cutting.changed(clocks=found.clocks), [] if plan.old else found.findings
        _check_size(len(chunk), len(kept), cutting)
        cutter = Cutter(cutting)
        cut = cutter.cut(chunk.fields, [chunk.fields[name] for name in kept], steady)
        cutter.check_any(source.title)
        with np.errstate(over="ignore"):  # the schema names a value that is too large
            windows = cut.array(plan.window, "float32")
        channels = plan.old.inputs.names if plan.old else tuple(kept)
        read = plan.old.inputs.kept_names if plan.old else kept
        schema = WindowSchema(
            windows, cut.origin(chunk.origin), cutting, channels, read, [each.name for each in steady]
        )
        last_lines = np.asarray(chunk.origin.numbers)[cut.ends]
        what = f"recordings of {series!r}" if series else "recordings, as the clocks mark them"
        spans = Spans(found.recording[cut.ends], cut.first_lines, last_lines, what)
        findings += _notes(chunk, cut.samples, [each for each in targets if each not in steady])
        targets, keys = list(map(cut.of, targets)), [each and cut.of(each) for each in keys]

    tasks = [task_of(name, named, plan) for name in target_names]
    group, order, weight = keys
    return Roles(
        plan, schema, named.required, targets, tasks, group, order, weight, findings, {}, record, spans
    )


def _opened(data: Any, plan: Plan) -> Source:
    """Open the data. A two-dimensional array of samples × channels is read as a long table."""
    source = open_source(data, plan, plan.listed_columns)
    if source.array is None:
        return source
    shape = source.array.shape
    if len(shape) == 2 and shape[1] != plan.window:
        return as_table(source, _channel_names(source.array, plan))
    if len(shape) != 3 or shape[1] != plan.window:
        raise DataError(
            f"with --window {plan.window}, an array is windows × {plan.window} × channels, or else samples × "
            f"channels, and {source.title} has the shape {shape}; move or add an axis"
        )
    return source


def _channel_names(array: NDArray[Any], plan: Plan) -> list[str]:
    if plan.old and len(plan.old.inputs.names) == array.shape[-1]:
        return list(plan.old.inputs.names)
    return [f"x{at}" for at in range(array.shape[-1])]


def _check_size(samples: int, channels: int, cutting: Cutting) -> None:
    if (cells := samples * channels * cutting.length) // cutting.step > _MAX_CELLS:
        raise OptionError(
            f"the windows would hold over {_MAX_CELLS:,} values; raise --step to "
            f"{-(-cells // _MAX_CELLS)} or more"
        )


def _notes(chunk: Chunk, samples: NDArray[Any], amounts: Sequence[Field]) -> list[Finding]:
    findings = [
        Finding.note(
            "label_of_last_sample",
            f"{each.name!r} changes within most windows, so a window has the value of its last sample.",
            target=each.name,
        )
        for each in amounts
    ]
    if missing := int(np.isnan(samples).any(axis=1).sum()):
        message = (
            f"No window holds a sample with a missing reading, and {missing:,} of the {len(chunk):,} "
            "samples have one. Fill them in, or --ignore a channel that has many."
        )
        findings.append(
            (Finding.warning if missing * 100 > len(chunk) else Finding.note)("rows_left_out", message)
        )
    return findings
