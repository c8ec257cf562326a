"""Gathering a report's evidence, on a spare core while the model trains."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from dropneck.evaluation.scores import knowing_sets
from dropneck_training.baselines.codes import code_peers
from dropneck_training.baselines.columns import Trials, column_evidence, column_peers
from dropneck_training.baselines.effects import effects
from dropneck_training.baselines.full import FullModel
from dropneck_training.baselines.search import search_peers
from dropneck_training.baselines.text import tf_idf_model
from dropneck_training.compute import ForkedJob
from dropneck_training.model_fitting import Trained, compared_rows
from dropneck_training.preparation import Prepared
from dropneck_training.progress import report_progress
from dropneck_training.select.budget import ColumnBudget
from dropneck_training.select.size_curve import Curve

if TYPE_CHECKING:
    from dropneck_training.report.page import Verdict


class Reporter(ExitStack):
    """Trains the peers that a report compares with. If the budget is known, they start at once."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        dataset, plan = prepared.dataset, prepared.dataset.plan
        self._dataset, self._data, self._plan = dataset, prepared.data, plan
        self._compared = slice(None) if dataset.folds else compared_rows(dataset)
        # The peers train on the rows that the scored models did.
        scored = prepared.holdouts or [prepared]
        pairs = [(each.data, each.dataset.test.take(self._compared)) for each in scored]
        self._trials = Trials(pairs, dataset.test.take(self._compared))
        self._column_peers = self._code_peers = self._tf_idf = None
        self._whole_outputs = prepared.scored.choice.whole_outputs
        if "text" in dataset.embedders and dataset.heads:
            self._tf_idf = self._start(partial(tf_idf_model, *pairs[0]))
        if plan.chooses_columns and (budget := ColumnBudget.of(plan)):
            self._column_peers = self._start_column_peers(budget, {})
        elif plan.bytes:
            self._code_peers = self._start_code_peers(prepared.data.inputs.kept_names, plan.widths)

    def report(self, trained: Trained) -> tuple[str, "Verdict"]:
        """The page, and the verdict that it opens with."""
        report_progress("Writing the report", 0)
        # These import matplotlib, which is slow.
        from dropneck_training.report.effects import effects_section
        from dropneck_training.report.model import Evidence, model_report

        model, data, trials = trained.model, self._data, self._trials
        columns = codes = drawing = None
        if self._plan.chooses_columns:
            if not model.inputs.array_shape:  # a chart for each column takes as long as the rest of the page
                rows = data.only(data.named(model.inputs.kept_names)).raw(trials.test)
                drawing = self._start(
                    partial(effects_section, effects(model, rows), model.manifest.targets[0])
                )
            budget = ColumnBudget(cost=data.cost(data.named(model.inputs.kept_names)))
            peers = self._column_peers or self._start_column_peers(budget, trained.curve)
            columns = column_evidence(model, data, trials, trained.chosen, trained.estimate, peers.result)
        if model.code.widths:
            widths = self._plan.widths or (model.code.bytes,)
            read = trained.chosen[0] if columns else data.inputs.kept_names
            codes = (self._code_peers or self._start_code_peers(read, widths)).result()
        outputs, test = [each[self._compared] for each in trained.outputs], trials.test
        with_all_inputs = columns.peers.full if columns else codes and codes.full
        plain = [each for each in (with_all_inputs, *self._text_peers()) if each]
        full = max(plain, key=lambda each: each.score.score, default=None)
        heads = knowing_sets(model.manifest.targets, data.heads)
        evidence = Evidence(
            data.inputs,
            heads,
            len(self._dataset.test),
            bool(self._dataset.holdouts),
            outputs,
            test.y,
            test.weights,
            columns,
            codes,
            trained.code.other_encoders(trials.pairs[0][1]) if trained.code else [],
            full and full.against(heads, outputs, test, self._dataset.folds),
            plain,
            drawing.result if drawing else list,
        )
        return model_report(model.manifest, evidence)

    def _text_peers(self) -> Iterator[FullModel]:
        if self._whole_outputs:
            outputs = [each[self._compared] for each in self._whole_outputs]
            yield FullModel.of(
                "the whole embedder with a linear model", self._data.heads, outputs, self._trials.test
            )
        if self._tf_idf:
            yield self._tf_idf.result()

    def _start_column_peers(self, budget: ColumnBudget, curve: Curve) -> ForkedJob[Any]:
        return self._start(lambda: column_peers(self._data, self._trials, budget, curve))

    def _start_code_peers(self, columns: Sequence[str], widths: tuple[int, ...]) -> ForkedJob[Any]:
        data, test = self._trials.pairs[0]
        data = data.only(data.named(set(columns)))
        if data.heads:
            return self._start(partial(code_peers, data, test, widths))
        scored = (self._dataset.holdouts or [self._dataset])[0]
        distance = (
            (self._plan.distance or data.inputs.distance) if self._plan.bottleneck == "codebook" else None
        )
        return self._start(partial(search_peers, data, scored.test, widths, distance))

    def _start(self, work: Callable[[], Any]) -> ForkedJob[Any]:
        return self.enter_context(ForkedJob(work, self._plan.seed, self._data.device))
