"""From a budget to named columns and their decoder."""

from dataclasses import dataclass

import torch

from dropneck.errors import OptionError
from dropneck.model.codes import CodeLayout
from dropneck.train_options import TrainOptions
from dropneck_training.data import Dataset
from dropneck_training.export.graphs import Networks
from dropneck_training.outcome import Outcome
from dropneck_training.progress import report_progress
from dropneck_training.selection.committee import best_of, fit_decoder
from dropneck_training.selection.gates import gated_columns
from dropneck_training.selection.problem import Columns, Problem
from dropneck_training.selection.sizes import SizeCurve
from dropneck_training.selection.swaps import Swapper

_MOST_SWAPPED_COLUMNS = 64
_MOST_SWAPPED_ROWS = 5000  # beyond this the gates know more than the swaps' sample does


@dataclass(frozen=True, kw_only=True)
class Selection(Outcome):
    problem: Problem
    columns: Columns
    curve: SizeCurve | None
    """Present if it chose the number of columns."""


def select(dataset: Dataset, options: TrainOptions, device: torch.device) -> Selection:
    problem = Problem.of(dataset, options.seed, device)
    columns, curve, notes = choose_columns(problem, options)
    scaler = problem.scaler.only(columns)
    code = CodeLayout(dims=len(columns), bits=32, bytes=4 * len(columns))
    networks = Networks(scaler.inputs, code, scaler, decoder=fit_decoder(problem, columns).as_decoder().cpu())
    return Selection(
        networks=networks, rows=problem.rows, notes=notes, problem=problem, columns=columns, curve=curve
    )


def choose_columns(
    problem: Problem, options: TrainOptions
) -> tuple[Columns, SizeCurve | None, tuple[str, ...]]:
    if options.keep is not None:
        return _best_columns(problem, options.keep), None, ()
    if not problem.optional:
        return problem.required, None, ()
    if options.beta is not None:
        return gated_columns(problem, None, options.beta)[0], None, ()
    curve = SizeCurve(problem)
    chosen, reference = curve.fewest_within(options.tolerance)
    note = (
        f"Chose {chosen.size} as the fewest columns within {options.tolerance:g} of the model on "
        f"{'all' if reference.size == problem.columns else 'the best'} {reference.size}: "
        f"{chosen.score:.3f} against {reference.score:.3f} on validation rows."
    )
    return _best_columns(problem, chosen.size), curve, (note,)


def _best_columns(problem: Problem, keep: int) -> Columns:
    if keep > problem.columns:
        raise OptionError(f"--keep is {keep}, and the number of usable columns is {problem.columns}")
    if keep == problem.columns:
        return tuple(range(keep))
    if keep == len(problem.required):
        return problem.required
    candidates = list(dict.fromkeys(gated_columns(problem, keep)))
    if keep <= _MOST_SWAPPED_COLUMNS and problem.rows <= _MOST_SWAPPED_ROWS:
        swapper, starts = Swapper(problem), candidates.copy()
        for done, start in enumerate(starts):
            report_progress("Swapping columns", done / len(starts))
            candidates.append(swapper.refine(start))
    return best_of(problem, candidates)
