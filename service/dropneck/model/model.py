"""A loaded model: rows to codes, and rows or codes to predictions."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DataWarning, InferenceError, ModelError, OptionError
from dropneck.model.codes import CodeFormat, Codes, FloatCodes
from dropneck.model.info import ModelInfo
from dropneck.model.inputs import Tensor
from dropneck.model.manifest import DECODER, ENCODER, FILES, MANIFEST, Label, digest, parse_manifest
from dropneck.model.rows import Rows, to_tensor
from dropneck.model.session import Session

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, slots=True, eq=False)
class Predictions:
    predictions: NDArray[Any]
    """(rows,): labels in their own type and spelling, or amounts."""
    classes: tuple[Label, ...] | None = None
    probabilities: NDArray[np.float32] | None = None
    """(rows, classes)."""


def agree(found: NDArray[Any], expected: NDArray[Any], spread: float = 1.0) -> bool:
    """Whether two runs of one network differ by no more than float32 rounding explains."""
    if found.shape != expected.shape:
        return False
    return np.allclose(found, expected, rtol=1e-4, atol=1e-4 * max(spread, float(expected.std())))


class Model:
    """An exported encoder and its decoder. One instance may be used from several threads."""

    def __init__(self, name: str, files: Mapping[str, bytes], device: str = "cpu", threads: int = 1) -> None:
        """Check and open the `files` of a model folder, given by name."""
        self.name = name
        self.files = files
        self.manifest = manifest = parse_manifest(self._file(MANIFEST))
        self.model_id = manifest.model_id
        self.classes = manifest.target.classes if manifest.target else None
        self._encoder = self._open(ENCODER, device, threads)
        self._decoder = self._open(DECODER, device, threads) if manifest.target else None
        self._labels = _label_array(self.classes or ())
        self.device = self._encoder.device
        self._test_itself()

    @classmethod
    def load(cls, path: str | Path, device: str = "cpu", threads: int = 1) -> Self:
        """Open a model folder, after checking its format version, hashes and self-test vectors."""
        folder = Path(path)
        try:
            if not folder.is_dir():
                raise ModelError("there is no such folder")
            files = {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}
            return cls(folder.absolute().name, files, device, threads)
        except (ModelError, InferenceError, OSError) as error:
            raise ModelError(f"cannot load the model {folder}: {error}") from error

    @property
    def info(self) -> ModelInfo:
        return ModelInfo.of(self.name, self.manifest, self.device)

    @property
    def kept_columns(self) -> list[str]:
        return list(self.manifest.inputs.kept_names)

    def encode(
        self,
        rows: "Rows | DataFrame",
        *,
        columns: Sequence[str] | None = None,
        format: CodeFormat = "float",
        bytes: int | None = None,
    ) -> NDArray[Any]:
        """Float codes as (rows, dims) `float32`, or packed ones as (rows, bytes) `uint8`."""
        return self.run_encoder(self._read(rows, columns), format, bytes)

    def predict(
        self, rows: "Rows | DataFrame", *, columns: Sequence[str] | None = None, bytes: int | None = None
    ) -> Predictions:
        """The same as `decode(encode(rows))`."""
        codes = self.run_encoder(self._read(rows, columns), "float", bytes)
        return self.label(self.run_decoder(self.manifest.code.pad(codes)))

    def decode(self, codes: Codes) -> Predictions:
        """Predictions from this model's float or packed codes, of any width that it serves."""
        return self.label(self.run_decoder(self.manifest.code.to_tensor(codes)))

    def run_encoder(
        self, tensor: Tensor, format: CodeFormat = "float", bytes: int | None = None
    ) -> NDArray[Any]:
        """Codes for a tensor from `to_tensor`."""
        width = self.manifest.code.width(format, bytes)
        codes = self._encoder.run("packed" if format == "packed" else "codes", tensor)
        return np.ascontiguousarray(codes[:, :width])

    def run_decoder(self, codes: FloatCodes) -> NDArray[Any]:
        """(rows, classes) probabilities or (rows, 1) amounts, for a tensor from `CodeLayout.to_tensor`."""
        if self._decoder is None:
            raise OptionError(
                f"the model {self.name!r} was trained for similarity, without labels, so it has nothing to "
                "predict; encode the rows and compare their codes"
            )
        return self._decoder.run("probabilities" if self.classes else "prediction", codes)

    def label(self, outputs: NDArray[Any]) -> Predictions:
        """The meaning of `run_decoder`'s output."""
        if self.classes is None:
            return Predictions(outputs[:, 0])
        return Predictions(self._labels[outputs.argmax(axis=1)], self.classes, outputs)

    def unquantised(self, tensor: Tensor) -> NDArray[np.float32]:
        """The encoder's values before rounding. Unlike codes, these can be compared across machines."""
        return self._encoder.run("unquantised" if self.manifest.code.quantiser else "codes", tensor)

    def _read(self, rows: "Rows | DataFrame", columns: Sequence[str] | None) -> Tensor:
        inputs = self.manifest.inputs
        if not isinstance(rows, np.ndarray | Sequence | Mapping) and hasattr(rows, "columns"):
            from dropneck.io import frame_cells

            rows = frame_cells(rows, {column.name: column.kind for column in inputs.kept})
        tensor = to_tensor(inputs, cast(Rows, rows), columns)
        for notice in inputs.notices(tensor):
            place = f"column {notice.column!r}, {notice.count} of the rows from row {notice.row}"
            warnings.warn(f"{place}: {notice.message}", DataWarning, stacklevel=3)
        return tensor

    def _file(self, name: str) -> bytes:
        if name not in self.files:
            raise ModelError(f"{name} is missing")
        return self.files[name]

    def _open(self, name: str, device: str, threads: int) -> Session:
        if digest(self._file(name)) != self.manifest.files.get(name):
            raise ModelError(f"{name} does not match its hash in {MANIFEST}: it is damaged or half copied")
        session = Session(self.files[name], device, threads)
        if session.metadata.get("model_id") != self.model_id:
            raise ModelError(f"{name} belongs to another model")
        return session

    def _test_itself(self) -> None:
        test = self.manifest.self_test
        try:
            tensor = np.array(test.inputs, dtype=self.manifest.inputs.dtype)
            codes = np.array(test.codes, dtype=np.float32)
            values, outputs = np.array(test.values), np.array(test.outputs)
        except ValueError:
            raise ModelError(f"the self-test vectors in {MANIFEST} are ragged") from None
        if not agree(self.unquantised(tensor), values):
            raise ModelError(f"{ENCODER} fails its self-test on {self.device}")
        if self._decoder and not agree(self.run_decoder(codes), outputs, test.spread):
            raise ModelError(f"{DECODER} fails its self-test on {self.device}")


def _label_array(classes: tuple[Label, ...]) -> NDArray[Any]:
    """numpy would turn a mix of types into the widest of them, and round integers beyond 64 bits."""
    plain = np.array(classes)
    exact = all(type(a) is type(b) and a == b for a, b in zip(plain.tolist(), classes, strict=True))
    return plain if exact else np.array(classes, dtype=object)
