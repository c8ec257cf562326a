"""What a model can be asked, and how its outputs become answers. The manifest alone decides all of it."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from dropneck.errors import OptionError, WrongModelError
from dropneck.model.answers import Answer, AnswerOptions
from dropneck.model.codes import CodeFormat
from dropneck.model.heads import ClassificationHead, RegressionHead
from dropneck.model.inputs import Array
from dropneck.model.manifest import Manifest
from dropneck.model.shapley import most_predictions

_PREDICTIONS_A_COUNTED_ROW = 100  # a prediction is cheaper than a row, which is also parsed and written


class Plan(NamedTuple):
    """What to compute, from `Contract.plan`. Requests with equal plans can share a batch."""

    formats: tuple[CodeFormat, ...]
    predicts: bool
    bytes: int | None
    from_codes: bool
    options: AnswerOptions
    is_query: bool
    is_unquantised: bool
    """Whether the encoder's values before rounding take the place of the float code."""


class Contract:
    """A model without its graphs."""

    def __init__(self, name: str, manifest: Manifest) -> None:
        self.name, self.manifest = name, manifest
        self.model_id, self.code_id = manifest.model_id, manifest.code_id
        self.inputs, self.code, self.heads = manifest.inputs, manifest.code, manifest.heads
        self.known_ids = (self.model_id, *(each.model_id for each in manifest.extends))
        """The ids under which it takes codes: its own, and those of the models that it extends."""
        self.stored_id = self.known_ids[-1]
        """The id that goes with its codes in files and arrays. It is that of the model whose encoder it has,
        so that all the models with that encoder take them."""
        self.is_for_search = not (manifest.extends[-1].targets if manifest.extends else manifest.targets)
        """Whether its code was trained to keep a row's neighbours, and not for a label."""
        self._spread_outputs = [
            head.output for head in self.heads if head.kind == "regress" and head.intervals
        ]
        self._explained = {
            at: head
            for at, head in enumerate(self.heads)
            if isinstance(head, ClassificationHead | RegressionHead)
        }
        """The heads that `explain` applies to, by their positions."""

    @property
    def takes_queries(self) -> bool:
        """Whether it reads a search query differently from a row, as with a prompt of its own."""
        return bool(self.inputs.text_embedder) and self.is_for_search

    def check_id(self, model_id: str | None) -> None:
        """Refuse codes that are known to come from another encoder."""
        if model_id is not None and model_id not in self.known_ids:
            raise WrongModelError(
                f"the model {self.name!r} has the model_id {self.model_id}, not {model_id[:80]!r}; "
                "codes mean something only to the model that made them, and to those that extend it"
            )

    def plan(
        self,
        *formats: CodeFormat,
        predicts: bool = False,
        bytes: int | None = None,
        from_codes: bool = False,
        interval: float | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
        is_query: bool = False,
        for_float_store: bool = False,
    ) -> Plan:
        """Refuse what this model cannot compute, before any row is read.

        A search model's float code is left unquantised where rounding would lose recall and save nothing: for
        a store of floats, and for a query. A query that is compared by Hamming distance is still quantised.
        """
        if not isinstance(bytes, int | np.integer | None):
            raise OptionError(f"`bytes` is a whole number, not {bytes!r}")
        for format in ("float", *formats):
            self.code.width(format, bytes)
        if predicts and not self.heads:
            raise OptionError(
                f"the model {self.name!r} has no head, so it has nothing to predict; encode the rows and "
                "compare their codes, or give it a head with `dropneck train --extend`"
            )
        if from_codes and formats:
            raise OptionError("codes can be predicted from, but not encoded again")
        if interval is not None:
            self._check_interval(interval, predicts)
        if top_k is not None:
            self._check_top_k(top_k, predicts)
        if threshold is not None:
            self._check_threshold(threshold, predicts)
        if explain is not False:
            self._check_explain(explain, predicts and not from_codes)
        # The values of a categorical code are logits, which no distance compares.
        has_vectors = self.is_for_search and self.manifest.encoder.bottleneck != "categorical"
        wants_vectors = for_float_store or (is_query and self.code.metric != "hamming")
        return Plan(
            formats,
            predicts,
            bytes,
            from_codes,
            AnswerOptions(interval, top_k, threshold, explain),
            is_query and self.takes_queries,
            has_vectors and wants_vectors and "float" in formats,
        )

    def answers(self, plan: Plan, outputs: Sequence[NDArray[Any]]) -> list[Answer]:
        """`Runtime.run`'s outputs as each head's named fields, which every reply and file is made from."""
        own = outputs[len(plan.formats) :]
        answers = [head.answer(each, plan.options) for head, each in zip(self.heads, own, strict=False)]
        if plan.options.explain:
            for at, values in zip(self._explained, own[-1].swapaxes(0, 1), strict=True):
                answers[at] |= _reasons(values)
        return answers

    def from_matrix(self, plan: Plan, matrix: NDArray[Any]) -> list[Answer]:
        """The reverse of `as_matrix`."""
        answers, options, rest = [], plan.options, matrix.reshape(len(matrix), -1)
        for at, head in enumerate(self.heads):
            has_ends = head.output in self._spread_outputs and options.interval is not None
            own, rest = np.hsplit(rest, [3 if has_ends else head.width])
            if has_ends:
                answers.append(dict(zip(("predictions", "lower", "upper"), own.T.copy(), strict=True)))
            else:
                answers.append(head.answer(np.ascontiguousarray(own, head.dtype), options))
            if options.explain and at in self._explained:
                own, rest = np.hsplit(rest, [self.inputs.width + 1])
                answers[-1] |= _reasons(own)
        return answers

    def with_names(self, answer: Answer) -> dict[str, Any]:
        """The answer, with any matrix of `contributions` as an object for each row."""
        if "contributions" not in answer:
            return answer
        rows = answer["contributions"].tolist()
        return answer | {
            "contributions": [dict(zip(self.inputs.kept_names, row, strict=True)) for row in rows]
        }

    def blank_answers(self, options: AnswerOptions) -> list[Answer]:
        """The answers for zero rows, from which a caller can learn the fields and their types."""
        widths = (
            head.width + 2 if head.output in self._spread_outputs else head.width for head in self.heads
        )
        outputs = [np.empty((0, width), head.dtype) for head, width in zip(self.heads, widths, strict=True)]
        reasons = np.empty((0, len(self._explained), self.inputs.width + 1))
        return self.answers(self.plan()._replace(options=options), [*outputs, reasons])

    def output_bytes(self, plan: Plan) -> int:
        """The size of one row's codes and predictions, in binary."""
        size = sum(self.code.width(each, plan.bytes) * (4 if each == "float" else 1) for each in plan.formats)
        for head in self.heads if plan.predicts else ():
            longest_label = max((len(str(each)) for each in head.classes or ()), default=4)
            predicted = head.width if head.kind == "multilabel" else 1
            labels = predicted + min(plan.options.top_k or 0, head.width)
            size += 4 * head.width + labels * longest_label
            if head.kind == "regress" and plan.options.interval is not None:
                size += 16  # `lower` and `upper`
        if plan.options.explain:  # JSON repeats the names, and counts as four times this size
            size += len(self._explained) * sum(
                8 + len(name) // 2 for name in (*self.inputs.kept_names, "baseline")
            )
        return size

    def predictions_a_row(self, plan: Plan) -> int:
        """The most predictions that it takes to answer one row. Only an explanation takes more than one."""
        return 1 + most_predictions(self.inputs.width, len(self._reference)) if plan.options.explain else 1

    def counted_rows(self, plan: Plan) -> int:
        """How many rows one row counts as towards a server's limit. An explained row counts as several."""
        return 1 + self.predictions_a_row(plan) // _PREDICTIONS_A_COUNTED_ROW

    @property
    def reference(self) -> list[dict[str, JsonValue]]:
        """The made-up rows that `explain` compares a row with."""
        self._check_explain(True, True)
        return [
            {
                column.name: None if math.isnan(cell) else column.written(cell)
                for column, cell in zip(self.inputs.features, row, strict=True)
            }
            for row in self._reference.tolist()
        ]

    @cached_property
    def _reference(self) -> Array:
        """The reference rows. A model of format 1 or 2 stores none, so its example row is used."""
        stored = np.array(self.manifest.reference, self.inputs.dtype)
        return stored if len(stored) else self.inputs.read([self.inputs.example()])

    def field_name(self, at: int, field: str) -> str:
        """A field's name in a file or a list of outputs. With several heads, it starts with its head's."""
        return field if len(self.heads) == 1 else f"{self.heads[at].name}.{field}"

    def _check_interval(self, level: float, predicts: bool) -> None:
        regressions = [head for head in self.heads if isinstance(head, RegressionHead)]
        if not (predicts and regressions):
            raise OptionError(
                f"`interval` is for regression, and the model {self.name!r} has no such target"
                if predicts
                else "`interval` is for predictions, not for codes"
            )
        if not (isinstance(level, Real) and 0 < float(level) < 1):
            raise OptionError(f"`interval` is a share between 0 and 1, such as 0.9, not {level!r}")
        if not self._spread_outputs:
            raise OptionError(
                f"the model {self.name!r} has no intervals for {regressions[0].name!r}: it is imported, from "
                "an older release, or from too few rows; `dropneck train --extend` fits a head with them"
            )
        for head in regressions:
            if head.intervals and level > head.intervals.max_level:
                raise OptionError(
                    f"`interval` is at most {head.intervals.max_level:g} for {head.name!r}: a higher level "
                    "takes more training rows"
                )

    def _check_threshold(self, threshold: float, predicts: bool) -> None:
        if not predicts:
            raise OptionError("`threshold` is for predictions, not for codes")
        if not any(head.takes_threshold for head in self.manifest.targets):
            raise OptionError(
                f"`threshold` is for two classes or for sets of labels, and the model {self.name!r} "
                "predicts neither"
            )
        if isinstance(threshold, bool) or not (isinstance(threshold, Real) and 0 <= float(threshold) <= 1):
            raise OptionError(f"`threshold` is a probability from 0 to 1, not {threshold!r}")

    def _check_explain(self, explain: object, predicts_from_rows: bool) -> None:
        if explain is not True:
            raise OptionError(f"`explain` is true or false, not {explain!r}")
        if not predicts_from_rows:
            raise OptionError("`explain` is for predictions from rows, not for codes")
        if cause := self.manifest.why_unexplained:
            raise OptionError(f"the model {self.name!r} cannot `explain` its predictions: {cause}")

    def _check_top_k(self, count: int, predicts: bool) -> None:
        if not predicts:
            raise OptionError("`top_k` is for predictions, not for codes")
        if not any(head.classes for head in self.heads):
            raise OptionError(f"`top_k` is for classes, and the model {self.name!r} predicts none")
        if not isinstance(count, int | np.integer) or count < 1:
            raise OptionError("`top_k` is a whole number, 1 or more")


def _reasons(values: NDArray[Any]) -> Answer:
    return {"contributions": np.ascontiguousarray(values[:, :-1]), "baseline": values[:, -1].copy()}
