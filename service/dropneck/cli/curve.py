"""`dropneck curve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from dropneck.cli.options import given, options_from
from dropneck.cli.terminal import printable, show_facts
from dropneck.errors import OptionError
from dropneck.io import ReadOptions, open_source, whole_files

if TYPE_CHECKING:
    from dropneck_training.theory import Curve
    from dropneck_training.theory.from_data import DataCurve

_COLUMNS = "rate_bits,relevance_bits,beta"
_SHARES_SHOWN = (0.5, 0.9, 0.99)


@options_from(ReadOptions)
def curve(
    data: Annotated[Path, typer.Argument(help="A table or an array.")],
    out: Annotated[Path, typer.Option(help="The .csv file to write. The plot goes beside it, as .png.")],
    x: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="What the code is made from.")] = None,
    y: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="What the code should tell.")] = None,
    gaussian: Annotated[
        bool,
        typer.Option(
            "--gaussian",
            help="Take numbers as jointly Gaussian. --x and --y may be repeated; X defaults to all but Y.",
        ),
    ] = False,
    joint: Annotated[
        bool, typer.Option("--joint", help="The file holds p(x,y), with a row for each value of X.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the output files.")] = False,
    **options: Any,
) -> None:
    """Compute the most that any code of X can tell about Y, at each rate."""
    from dropneck_training.theory.drawing import save_plot

    if out.suffix.lower() != ".csv":
        raise OptionError(f"--out must end in .csv, and is {out}")
    plot = out.with_suffix(".png")
    with whole_files([out, plot], force=force, inputs=[data]) as (partial_table, partial_plot):
        result = _solve(data, ReadOptions(**given(options)), x or [], y or [], gaussian, joint)
        points = np.column_stack([result.curve.rate, result.curve.relevance, result.curve.beta])
        np.savetxt(partial_table, points, fmt="%.15g", delimiter=",", header=_COLUMNS, comments="")
        save_plot(result.curve, printable(f"{result.x} → {result.y}"), partial_plot)
    show_facts([*_facts(result), *_cautions(result.curve), ("Wrote", f"{out} and {plot}")])


def _solve(
    data: Path, read: ReadOptions, x: list[str], y: list[str], gaussian: bool, joint: bool
) -> "DataCurve":
    from dropneck_training.theory.from_data import curve_of_categories, curve_of_joint, curve_of_numbers

    if joint:
        if gaussian or y or len(x) > 1:
            raise OptionError("--joint takes no --gaussian or --y, and at most one --x: a column of labels")
        return curve_of_joint(open_source(data, read), x[0] if x else None)
    if gaussian:
        if not y:
            raise OptionError("--gaussian needs --y COLUMN")
        return curve_of_numbers(open_source(data, read), x, y)
    if len(x) != 1 or len(y) != 1:
        raise OptionError(
            "give one --x and one --y; or --gaussian for numeric columns, or --joint for a file of p(x,y)"
        )
    return curve_of_categories(open_source(data, read), x[0], y[0])


def _facts(result: "DataCurve") -> list[tuple[str, str]]:
    curve, sample = result.curve, result.sample
    facts = [("X", result.x), ("Y", result.y)]
    information = f"{curve.information:.4g} bits"
    if sample:
        left_out = f", without {sample.left_out:,} with a missing value" if sample.left_out else ""
        facts.append(("Rows", f"{sample.rows:,}{left_out}"))
        information += f"; unrelated columns would show about {sample.chance:.2g}"
    facts.append(("I(X;Y)", information))
    if curve.information:
        rates = np.interp(_SHARES_SHOWN, curve.relevance / curve.information, curve.rate)
        costs = (f"{share:.0%} from {rate:.3g}" for share, rate in zip(_SHARES_SHOWN, rates, strict=True))
        facts.append(("At best", f"{', '.join(costs)} bits of rate"))
    return facts


def _cautions(curve: "Curve") -> list[tuple[str, str]]:
    cautions = []
    if curve.deterministic:
        cautions.append(
            "Y is a function of X, so the curve is exactly two straight lines, min(rate, H(Y)). "
            "Every beta below 1 picks the corner; no beta traces the rest."
        )
    if not curve.converged:
        cautions.append("Some points were still improving, so the true curve may lie a little higher.")
    return [("Note", caution) for caution in cautions]
