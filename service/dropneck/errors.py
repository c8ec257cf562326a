"""What can go wrong, by cause. The server maps these to statuses, and the command line to exit codes."""


class DropneckError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class OptionError(DropneckError, ValueError):
    """An option is missing, out of range, or at odds with another."""


class DataError(DropneckError, ValueError):
    """A data file or table cannot be read, or cannot be learned from."""


class RowError(DataError):
    """Rows or codes do not fit the model. `row` counts from 0."""

    def __init__(self, problem: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(problem, row, column)
        self.problem = problem
        self.row = row
        self.column = column

    def after(self, rows: int) -> "RowError":
        """The same error with `rows` added to its row, for a chunk that starts there in a larger batch."""
        return RowError(self.problem, None if self.row is None else rows + self.row, self.column)

    def __str__(self) -> str:
        place = [] if self.row is None else [f"row {self.row}"]
        if self.column is not None:
            place.append(f"column {self.column!r}")
        return f"{', '.join(place)}: {self.problem}" if place else self.problem


class WrongModelError(DropneckError):
    """Codes belong to a model other than the one at hand."""


class ModelError(DropneckError):
    """A model folder is incomplete, altered, or from a later release."""


class InferenceError(DropneckError):
    """A loaded model failed on valid input."""


class OverflowingRowError(RowError, InferenceError):
    """A row's values are finite, but too large for the model's arithmetic or its tables."""


class DeviceError(DropneckError):
    """The device that was asked for cannot be used."""


class ExportError(DropneckError):
    """A network cannot be written as ONNX, or its ONNX form gives other values."""


class OutputError(DropneckError):
    """A result cannot be written where it was asked for, or would replace something."""


class ServerError(DropneckError):
    """A server cannot be reached, or refuses a request for a cause that has no class of its own here."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ClusterError(DropneckError):
    """A Dask cluster cannot be reached, or cannot finish a job."""


class MissingExtraError(DropneckError):
    """The job needs packages that a plain install leaves out."""

    def __init__(self, extra: str) -> None:
        super().__init__(extra)
        self.extra = extra

    def __str__(self) -> str:
        return (
            f"this needs dropneck's '{self.extra}' extra. "
            f'In a clone of dropneck, run: pip install ".[{self.extra}]"'
        )


def first_line(error: BaseException) -> str:
    """The first line of a library's error message, which may go on with pages of advice."""
    return str(error).strip().partition("\n")[0]


class DataWarning(UserWarning):
    """Rows were answered, but hold something that training never saw."""


class TrainingWarning(DataWarning):
    """A model was trained, but something puts it in doubt, such as a leak or a lack of signal."""
