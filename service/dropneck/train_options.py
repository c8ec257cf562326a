"""Every training option, declared once for the command line, the config file and Python.

They live outside the training package so that `dropneck train --help` works without torch.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dropneck.errors import OptionError
from dropneck.model.manifest import Mode, Task

MOST_BYTES = 1024
PATH_OPTIONS = {"labels", "test"}


def _as_names(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


def _as_numbers(value: Any) -> Any:
    if isinstance(value, str):
        return value.split(",")
    return value if value is None or isinstance(value, list | tuple) else (value,)


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=MOST_BYTES)], ...] | None, BeforeValidator(_as_numbers)
]


class TrainOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    target: str | None = Field(None, description="The column to predict; `y` in an .npz file.")
    labels: Path | None = Field(None, description="A file with one label a row, for an .npy array.")
    keep: int | None = Field(None, ge=1, description="Select exactly this many input columns.")
    bytes: Widths = Field(
        None, min_length=1, description="Compress to this many bytes a row; 4,8,16 gives nested codes."
    )
    beta: float | None = Field(
        None, ge=0, description="Keep what pays for itself: minimise loss + beta × rate, both in nats."
    )
    tolerance: float = Field(
        0.01, ge=0, lt=1, description="With no budget: the score to give up against the full model."
    )
    mode: Mode | None = Field(
        None, description="Where the budget does not say: tables select and arrays compress."
    )
    task: Task | None = Field(None, description="Inferred from the target; similarity needs none.")
    bottleneck: Literal["drop", "gaussian", "categorical"] = Field(
        "drop", description="The kind of bottleneck; only drop can select."
    )
    test: Path | None = Field(None, description="Score on this file, and train on every row of the data.")
    group_by: str | None = Field(None, description="Rows that share this column stay on one side of a split.")
    order_by: str | None = Field(None, description="Hold out the last rows by this column, such as a date.")
    ignore: Names = Field((), description="Never use this column. May be repeated.")
    require: Names = Field((), description="Always keep this column, as one of --keep. May be repeated.")
    seed: int = Field(0, ge=0, lt=2**32, description="The same seed and data give the same model.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train.")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Like `model_validate`, with an `OptionError` that names the option as the command line does."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise option_error(error) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(budget is not None for budget in (self.keep, self.bytes, self.beta)) > 1:
            raise ValueError("give one budget: --keep, --bytes or --beta")
        selects = {"--keep": self.keep, "--require": self.require, "--mode select": self.mode == "select"}
        compresses = self._reasons_to_compress()
        if compresses and (selecting := [name for name, given in selects.items() if given]):
            raise ValueError(f"{selecting[0]} selects columns, and {compresses[0]} compresses; choose one")
        if self.keep and len(set(self.require)) > self.keep:
            raise ValueError(f"--require names {len(set(self.require))} columns, and --keep is {self.keep}")
        return self

    def _reasons_to_compress(self) -> list[str]:
        reasons = {
            "--bytes": self.bytes,
            "--mode compress": self.mode == "compress",
            "--task similarity": self.task == "similarity",
            f"--bottleneck {self.bottleneck}": self.bottleneck != "drop",
        }
        return [name for name, given in reasons.items() if given]

    def mode_for(self, source: Literal["table", "array"]) -> Mode:
        if self._reasons_to_compress():
            return "compress"
        return "select" if self.keep or self.require or self.mode or source == "table" else "compress"


def option_error(error: ValidationError) -> OptionError:
    first = error.errors()[0]
    problem = "there is no such option" if first["type"] == "extra_forbidden" else first["msg"]
    option = f"--{str(first['loc'][0]).replace('_', '-')}: " if first["loc"] else ""
    return OptionError(option + problem.removeprefix("Value error, "))
