"""The block of one column of pictures, which an embedder turns into a vector."""

import base64
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import ModelError, RowError
from dropneck.model import pictures
from dropneck.model.columns import Cells, Column, PictureColumn, is_missing, type_name
from dropneck.model.embedder import PictureEmbedder
from dropneck.model.folder import PICTURE_EMBEDDER, ModelFiles
from dropneck.model.inputs.block import Block, Preparer, columns_of
from dropneck.model.inputs.embedded import EmbeddedBlock
from dropneck.model.inputs.notices import Drift, Notice
from dropneck.model.inputs.rows import EMPTY, Array, Layout
from dropneck.model.session import Session

T = TypeVar("T")
Pixels = NDArray[np.uint8]
"""(pictures, height, width, 3)."""

_EXAMPLE = base64.b64decode(PictureColumn.example)
_PIXELS_A_TOKEN = 16_384  # decoding so many takes about as long as an embedder spends on one patch
_DECODED_AT_ONCE = 64
_MAX_CHANNELS = 4
_BLANK = 128
_MEASURED = np.dtype([("picture", object), ("cost", np.int64), ("is_missing", bool), ("is_example", bool)])


class PictureBlock(EmbeddedBlock):
    """A cell is a file's bytes or their base64, a `Path`, an image of Pillow's, or an array of pixels."""

    has_near_copies: ClassVar[bool] = True
    opens_text: ClassVar[bool] = False
    """Whether a text may be a path. In a request it never is, and no wire format can make a `Path`."""

    kind: Literal["picture"] = "picture"
    embedder: PictureEmbedder

    @property
    def kept(self) -> tuple[Column, ...]:
        return (PictureColumn(name=self.name),)

    @property
    def embedded_by(self) -> PictureEmbedder:
        return self.embedder

    @property
    def with_paths(self) -> Block:
        return _OwnPictures(**{name: getattr(self, name) for name in type(self).model_fields})

    def open(self, files: ModelFiles, device: str, threads: int) -> "PictureEmbedding":
        embedding = PictureEmbedding(self.name, self.embedder, files, device, threads)
        if not self.embedder.passes_self_test(embedding.embed(colour_card(self.embedder.framing.size))[0]):
            raise ModelError(f"{PICTURE_EMBEDDER} fails its self-test on {device}")
        return embedding

    def read_array(self, array: NDArray[Any], layout: Layout) -> NDArray[Any]:
        if array.ndim < 3:
            return super().read_array(array, layout)
        if array.ndim == 3 and array.shape[2] <= _MAX_CHANNELS:
            raise RowError("expected a list of rows, got one picture; put it in a list")
        return self.read_cells([array])

    def read_table(self, table: Mapping[str, Cells]) -> NDArray[Any]:
        return self.read_cells(columns_of(table, self.kept_names))

    def read_cells(self, cells: Sequence[Cells]) -> NDArray[Any]:
        """A picture may be missing only if the model has other inputs to answer from."""
        return read_pictures(cells[0], self.name, self.opens_text, may_be_missing=self.summary is not None)

    def as_sent(self, part: NDArray[Any]) -> NDArray[Any]:
        def spelled(picture: Any) -> str | None:
            return None if picture is None else base64.b64encode(pictures.as_file(picture)).decode()

        return np.array([[_of_row(spelled, self.name, *each)] for each in enumerate(part[:, 0])], object)

    def sent_bytes(self, part: NDArray[Any]) -> NDArray[np.int64]:
        return np.array([_size(picture) * 4 // 3 + 8 for picture in part[:, 0]])


class _OwnPictures(PictureBlock):
    opens_text: ClassVar[bool] = True


def read_pictures(cells: Cells, column: str, opens_text: bool, may_be_missing: bool) -> NDArray[np.object_]:
    """(rows, 1), with `None` for a missing picture. No file is opened yet."""
    if not len(cells):
        raise RowError(EMPTY)
    found, read = np.empty((len(cells), 1), object), partial(_read, opens_text)
    for row, cell in enumerate(cells):
        found[row, 0] = _of_row(read, column, row, cell)
        if found[row, 0] is None and not may_be_missing:
            raise RowError("the picture is missing", row, column)
    return found


def _read(opens_text: bool, cell: Any) -> Any:
    if isinstance(cell, str):
        if not cell or cell.isspace():
            return None
        if (content := pictures.from_base64(cell)) is None and not opens_text:
            raise ValueError("expected a JPEG, PNG or WebP file in base64; no URL or path is ever opened")
        return Path(cell) if content is None else content
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell)
    if isinstance(cell, os.PathLike):
        return Path(cell)
    if isinstance(cell, np.ndarray):
        is_grey = cell.ndim == 2 and cell.dtype == np.uint16
        has_channels = cell.ndim == 3 and cell.shape[2] <= _MAX_CHANNELS
        if not (is_grey or (cell.dtype == np.uint8 and (cell.ndim == 2 or has_channels))):
            raise ValueError(f"expected height × width × channels of uint8, got {cell.shape} of {cell.dtype}")
        return cell[..., 0] if cell.shape[2:] == (1,) else cell
    if not (pictures.is_image(cell) or is_missing(cell)):
        raise ValueError(f"this model takes a picture, not {type_name(cell)}")
    return cell if pictures.is_image(cell) else None


def _of_row(function: Callable[[Any], T], column: str, row: int, picture: Any) -> T:
    try:
        return function(picture)
    except ValueError as error:
        raise RowError(str(error), row, column) from None


def _size(picture: Any) -> int:
    """About how many bytes its file has."""
    if isinstance(picture, Path):
        return picture.stat().st_size if picture.is_file() else 0
    if pictures.is_image(picture):
        return int(3 * picture.width * picture.height)
    return 0 if picture is None else memoryview(picture).nbytes


def colour_card(size: tuple[int, int]) -> Pixels:
    """Smooth waves of colour for the self-test, which then does not depend on a release of Pillow."""
    y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in size), indexing="ij")
    waves = np.stack([np.sin(9 * x + 2 * y), np.cos(7 * y), np.sin(20 * x * y)], axis=2)
    return np.asarray(128 + 100 * waves[None], np.uint8)


class PictureEmbedding(Preparer):
    """Decodes and embeds pictures. On the CPU each runs alone, so its batch cannot affect its vector."""

    has_costs: ClassVar[bool] = True

    def __init__(
        self, column: str, embedder: PictureEmbedder, files: ModelFiles, device: str, threads: int
    ) -> None:
        pictures.require_pillow()
        self._column, self._embedder, self._threads = column, embedder, threads
        load = partial(Session.shared, files, PICTURE_EMBEDDER, embedder.files, device)
        self._session = load(threads)
        # Giving each picture its own core is 1.5 times as fast as using all cores on each picture in turn.
        self._on_one_core = None if self._session.is_gpu else load(1)
        self._settings = embedder.settings(self._session.is_gpu)

    def measure(self, part: NDArray[Any], is_query: bool = False) -> NDArray[np.void]:
        """It reads only each file's header, and refuses a picture of too many pixels."""
        measured = np.empty((len(part), 1), _MEASURED)
        for row, picture in enumerate(part[:, 0]):
            pixels = 0 if picture is None else _of_row(pictures.pixel_count, self._column, row, picture)
            cost = self._embedder.max_tokens + pixels // _PIXELS_A_TOKEN
            measured[row, 0] = picture, cost, picture is None, type(picture) is bytes and picture == _EXAMPLE
        return measured

    def costs(self, part: NDArray[Any]) -> NDArray[np.int64]:
        return part["cost"][:, 0]

    def prepare(self, part: NDArray[Any], is_query: bool = False) -> Array:
        """Pictures are decoded before any is embedded, so that a broken one costs its batch little."""
        cells = part["picture"][:, 0]
        starts = range(0, len(cells), _DECODED_AT_ONCE)
        return np.concatenate(
            [self.embed(self.pixels(cells[at : at + _DECODED_AT_ONCE], at)) for at in starts]
        )

    def pixels(self, cells: Sequence[Any] | NDArray[Any], first_row: int = 0) -> Pixels:
        framing = self._embedder.framing

        def decoded(row: int) -> NDArray[np.uint8]:
            if cells[row] is None:
                return np.full((*framing.size, 3), _BLANK, np.uint8)
            decode = partial(pictures.decoded, framing=framing)
            return _of_row(decode, self._column, first_row + row, cells[row])

        return np.stack(self._for_each(decoded, len(cells)))

    def embed(self, pixels: Pixels) -> Array:
        def run(session: Session, rows: slice) -> Array:
            return session.run(["vectors"], pixels[rows], **self._settings)[0]

        if (session := self._on_one_core) is None or len(pixels) == 1:
            return run(self._session, slice(None))
        return np.concatenate(self._for_each(lambda row: run(session, slice(row, row + 1)), len(pixels)))

    def notices(self, part: NDArray[Any]) -> list[Notice]:
        message = "the picture is missing, and counts as a blank one"
        return Notice.about(part["is_missing"][:, 0], "missing_picture", message, self._column)

    def drift(self, part: NDArray[Any]) -> Drift:
        return Drift(missing=int(part["is_missing"].sum()))

    def is_exempt(self, part: NDArray[Any]) -> NDArray[np.bool_]:
        """Every picture model has the same example, which need not look like its pictures."""
        return part["is_example"][:, 0]

    def _for_each(self, function: Callable[[int], T], rows: int) -> list[T]:
        """The threads end with the call, since training can fork only while it has no others."""
        if min(rows, self._threads) == 1:
            return list(map(function, range(rows)))
        with ThreadPoolExecutor(self._threads) as pool:
            return list(pool.map(function, range(rows)))
