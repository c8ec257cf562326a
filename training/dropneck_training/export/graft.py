"""Joining new heads to a frozen model. They were fitted on its codes, as a model of their own."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from dropneck import Model
from dropneck.errors import ExportError, InferenceError, ModelError, OptionError
from dropneck.io import Names
from dropneck.model import Runtime
from dropneck.model.answers import AnswerOptions
from dropneck.model.folder import DECODER, DETECTOR, ENCODER, HEADS, SPREAD
from dropneck.model.heads import AnyHead, Head, RegressionHead
from dropneck.model.manifest import Ancestor, HeadTest
from dropneck_training.data.codes import features_of
from dropneck_training.export.assembly import Draft, assembled
from dropneck_training.graphs.builder import Builder, applied, port

_LEVEL = 0.9  # at which a shorter code's intervals are matched to the factors that the head stores


class _Place(NamedTuple):
    """A head of the joined model, and where it comes from."""

    head: Head
    is_new: bool
    before: Head
    """The head with the name and the output that it had in its own model."""


def grafted(base: Runtime, fitted: Mapping[int, Runtime]) -> Model:
    """Join new heads to `base`. `fitted` has a model for each code width, by its number of values."""
    places, is_packed = _places(base, fitted[max(fitted)]), base.code.decoded_from == "packed"
    kept = [ENCODER, DECODER, DETECTOR] if is_packed else [ENCODER, DETECTOR]
    graphs = {name: _graph(base, name) for name in kept if name in base.files}
    graphs[HEADS if is_packed else DECODER] = _heads_graph(base, fitted, places)
    if any(_has_intervals(place.head) for place in places):
        graphs[SPREAD] = _spread_graph(base, fitted, places)
    old_tests = dict(zip(base.heads, base.manifest.self_test.heads, strict=True))
    new_tests = _self_tests(base, fitted[max(fitted)])
    rebuilding = [head for head in base.heads if head.kind == "reconstruct"]
    tests = [(new_tests if is_new else old_tests)[before] for _, is_new, before in places]
    draft = Draft(
        base.inputs,
        base.manifest.encoder,
        base.code,
        (*(place.head for place in places), *rebuilding),
        base.manifest.self_test.changed(heads=[*tests, *(old_tests[head] for head in rebuilding)]),
        _ancestors(base, {place.head.name for place in places if place.is_new}),
        base.code_id,
        base.manifest.reference,
    )
    others = {name: base.files[name] for name in base.inputs.files}
    try:
        return assembled(draft, graphs, others)
    except (ModelError, InferenceError) as error:
        raise ExportError(f"the extended model does not work, so nothing was written: {error}") from error


def name_in(base: Runtime, target: str) -> str:
    """The name that a new head gets: that of the head which it replaces, if there is one."""
    name = Names(head.name for head in base.heads).match(target) or target
    if any(head.name == name and head.kind == "reconstruct" for head in base.heads):
        raise OptionError(f"{name!r} is the name of the head that rebuilds the row; rename the target")
    return name


def _places(base: Runtime, new: Runtime) -> list[_Place]:
    """The old heads keep their order, and a new one takes the place of its namesake or else comes after."""
    by_name = {head.name: (False, head) for head in base.manifest.targets}
    by_name |= {name_in(base, head.name): (True, head) for head in new.manifest.targets}
    places = []
    for at, (name, (is_new, head)) in enumerate(by_name.items()):
        output = type(head).model_fields["output"].default + (f"_{at}" if len(by_name) > 1 else "")
        places.append(_Place(head.changed(name=name, output=output), is_new, head))
    return places


def _ancestors(base: Runtime, new: set[str]) -> tuple[Ancestor, ...]:
    parent = Ancestor(model_id=base.model_id, targets=tuple(head.name for head in base.manifest.targets))
    return tuple(
        each.changed(replaced=tuple(name for name in each.targets if name in {*each.replaced, *new}))
        for each in (parent, *base.manifest.extends)
    )


def _heads_graph(base: Runtime, fitted: Mapping[int, Runtime], places: list[_Place]) -> onnx.ModelProto:
    graph, source = Builder(), port("codes", np.float32, base.code.dims)

    def new_heads(model: Runtime, scaled: str) -> list[str]:
        return graph.include(_graph(model, DECODER), scaled, [head.output for head in model.heads])

    new = dict(
        zip(fitted[max(fitted)].heads, _by_width(graph, base, fitted, source.name, new_heads), strict=True)
    )
    old = _included(
        graph,
        base,
        HEADS if base.code.decoded_from == "packed" else DECODER,
        lambda: source.name,
        [place.before for place in places if not place.is_new],
    )
    outputs = [
        ((new if is_new else old)[before], port(head.output, head.dtype, head.width))
        for head, is_new, before in places
    ]
    return graph.finish("decoder", source, outputs)


def _spread_graph(base: Runtime, fitted: Mapping[int, Runtime], places: list[_Place]) -> onnx.ModelProto:
    """Join the old and the new interval graphs. Each reads the code, and then its own model's predictions."""
    regressions, dims = [place for place in places if place.head.kind == "regress"], base.code.dims
    graph, source = Builder(), port("codes_and_predictions", np.float64, dims + len(regressions))

    def predictions_of(model: Runtime, is_new: bool) -> str:
        """Gather one model's predictions. A replaced head gets column 0, which no remaining output reads."""
        found = {each.before.name: at for at, each in enumerate(regressions, dims) if each.is_new == is_new}
        positions = [found.get(head.name, 0) for head in model.heads if head.kind == "regress"]
        return graph.op("Gather", source.name, positions, axis=1)

    def new_spreads(model: Runtime, scaled: str) -> list[str]:
        heads = [head for head in model.heads if _has_intervals(head)]
        values = graph.op("Concat", graph.cast(scaled, np.float64), predictions_of(model, True), axis=1)
        spreads = graph.include(_graph(model, SPREAD), values, [head.output for head in heads])
        ratios = (_factor(head) / _factor(stored) for head, stored in zip(heads, new_heads, strict=True))
        return [graph.op("Mul", each, np.array(ratio)) for each, ratio in zip(spreads, ratios, strict=True)]

    codes = graph.op("Slice", source.name, [0], [dims], [1])
    new_heads, new = [head for head in fitted[max(fitted)].heads if _has_intervals(head)], {}
    if new_heads:
        spreads = _by_width(graph, base, fitted, graph.cast(codes, np.float32), new_spreads)
        new = dict(zip(new_heads, spreads, strict=True))
    old = _included(
        graph,
        base,
        SPREAD,
        lambda: graph.op("Concat", codes, predictions_of(base, False), axis=1),
        [place.before for place in regressions if _has_intervals(place.head) and not place.is_new],
    )
    outputs = [
        ((new if is_new else old)[before], port(head.output, np.float64, 2))
        for head, is_new, before in regressions
        if _has_intervals(head)
    ]
    return graph.finish("spread", source, outputs)


def _by_width(
    graph: Builder,
    base: Runtime,
    fitted: Mapping[int, Runtime],
    codes: str,
    write: Callable[[Runtime, str], list[str]],
) -> list[str]:
    """Call `write` for each code width, and select for each row the outputs that suit its own width.

    A shorter code is recognised by its padding of zeros, since no quantisation level is exactly 0.
    """
    results: list[str] = []
    for dims, model in sorted(fitted.items(), reverse=True):
        (scaled,) = graph.include(_graph(model, ENCODER), features_of(base, model.inputs).emit(graph, codes))
        own = write(model, scaled)
        if results:
            is_cut = graph.op("Equal", graph.op("Slice", codes, [dims], [dims + 1], [1]), 0.0)
            own = [graph.op("Where", is_cut, *pair) for pair in zip(own, results, strict=True)]
        results = own
    return results


def _included(
    graph: Builder, base: Runtime, file: str, source: Callable[[], str], heads: Sequence[Head]
) -> Mapping[AnyHead, str]:
    """Copy the nodes of these old heads unchanged, and return their outputs."""
    if not heads:
        return {}
    outputs = graph.include(_graph(base, file), source(), [head.output for head in heads])
    return dict(zip(heads, outputs, strict=True))


def _self_tests(base: Runtime, new: Runtime) -> dict[AnyHead, HeadTest]:
    """Run the new heads' own model on the old self-test codes. The joined model must match it."""
    test = base.manifest.self_test
    codes = np.array(test.heads[-1].outputs if base.code.decoded_from == "packed" else test.codes, np.float32)
    features = applied(features_of(base, new.inputs), codes, new.inputs.dtype)
    outputs = new.run(new.plan(predicts=True)._replace(options=AnswerOptions(_LEVEL)), features)
    return {
        head: own.changed(
            outputs=found[:, : head.width].tolist(),
            intervals=found[:, head.width :].tolist() if _has_intervals(head) else [],
        )
        for head, own, found in zip(new.heads, new.manifest.self_test.heads, outputs, strict=True)
    }


def _graph(model: Runtime, file: str) -> onnx.ModelProto:
    return onnx.load_from_string(model.files[file])


def _has_intervals(head: AnyHead) -> bool:
    return isinstance(head, RegressionHead) and head.intervals is not None


def _factor(head: AnyHead) -> float:
    assert isinstance(head, RegressionHead)
    assert head.intervals
    return max(float(np.interp(_LEVEL, *np.array(head.intervals.factors).T)), 1e-30)
