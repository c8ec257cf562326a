"""Picture files: telling them by their first bytes, and decoding them to the pixels that an embedder takes.

Every function here reports a bad picture with `ValueError`.
"""

import base64
import io
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import MissingExtraError, first_line
from dropneck.model.embedder import Framing

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS, MAX_JPEG_PIXELS, MAX_SIDE = 25_000_000, 70_000_000, 65_535
"""A JPEG may be larger, since it is decoded at a reduced size."""

_MAX_SCANS = 500  # each scan of a progressive JPEG is a pass over the whole picture
_LARGE_PIXELS = 13_000_000
_DRAFT_MARGIN = 2  # a JPEG is decoded at no less than this many times the size that is needed
_BASE64 = re.compile(r"\s*(?:data:[\w/.+-]{0,40};base64,|(?=/9j/|_9j_|iVBORw0KGgo|UklGR))")
_one_large_picture = threading.Lock()


class _Format(NamedTuple):
    signature: re.Pattern[bytes]
    plugin: str
    """Pillow's name for it."""


_SENT_FORMATS = (
    _Format(re.compile(rb"\xff\xd8\xff"), "Jpeg"),
    _Format(re.compile(rb"\x89PNG"), "Png"),
    _Format(re.compile(rb"RIFF....WEBP", re.S), "WebP"),
)
_FILE_FORMATS = (
    *_SENT_FORMATS,
    _Format(re.compile(rb"BM"), "Bmp"),
    _Format(re.compile(rb"GIF8"), "Gif"),
    _Format(re.compile(rb"II[*+]\0|MM\0[*+]"), "Tiff"),
)


def is_picture_file(content: bytes | memoryview) -> bool:
    """Whether it starts as a JPEG, PNG or WebP file does."""
    return any(each.signature.match(content) for each in _SENT_FORMATS)


def is_image(value: object) -> bool:
    """Whether it is an image of Pillow's. This does not import Pillow."""
    return hasattr(value, "getbands")


def from_base64(text: str) -> bytes | None:
    """The file that a text or a `data:` URL spells, or `None` if it is some other text, such as a path."""
    if not (start := _BASE64.match(text)):
        return None
    try:
        return base64.b64decode(text[start.end() :].replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        raise ValueError("the picture's base64 is broken or cut short") from None


def pixel_count(picture: Any) -> int:
    """The picture's width × height. Only its header is read."""
    with _opened(picture) as image:
        return image.width * image.height


def decoded(picture: Any, framing: Framing) -> NDArray[np.uint8]:
    """(height, width, 3) pixels, upright, and on white where the picture is transparent."""
    height, width = framing.size
    with _opened(picture) as image:
        stored = image.width * image.height
        if not is_image(picture):  # the caller's own image must not change
            side = math.ceil(_DRAFT_MARGIN * max(height, width) / (framing.crop or 1))
            image.draft(None, (side, side))
        # A small file can decode to hundreds of megabytes, so a process holds one such picture at a time.
        # A progressive JPEG needs room for all its pixels, however few are asked for.
        held = stored if image.info.get("progressive") else image.width * image.height
        with _one_large_picture if held > _LARGE_PIXELS else nullcontext():
            whole = _upright_in_colour(image, is_ours=image is not picture)
            box = framing.box(*whole.size)
            small = whole.resize((width, height), framing.resample, box, reducing_gap=3)
            del whole, image
    pixels = np.asarray(small)
    if small.mode == "RGBA":
        opacity = pixels[..., 3:] / 255
        return np.asarray((pixels[..., :3] * opacity + 255 * (1 - opacity)).round(), np.uint8)
    return pixels if small.mode == "RGB" else pixels[..., None].repeat(3, axis=2)


def as_file(picture: Any) -> bytes:
    """A JPEG, PNG or WebP file that decodes as the picture does."""
    if isinstance(picture, bytes):
        return picture
    with _opened(picture) as image:
        if isinstance(picture, Path) and image.format in ("JPEG", "PNG", "WEBP"):
            return picture.read_bytes()
        _upright_in_colour(image, is_ours=image is not picture).save(
            file := io.BytesIO(), "PNG", compress_level=1
        )
    return file.getvalue()


def require_pillow() -> Any:
    try:
        return import_module("PIL.Image")
    except ModuleNotFoundError:
        raise MissingExtraError("pictures") from None


@contextmanager
def _opened(picture: Any) -> Iterator["Image"]:
    """The image before it is decoded, unless it is too large."""
    pillow, subject = require_pillow(), str(picture) if isinstance(picture, Path) else "the picture"
    try:
        with picture.open("rb") if isinstance(picture, Path) else nullcontext() as file:
            if isinstance(picture, np.ndarray):
                image = pillow.fromarray(picture)
            else:
                image = picture if is_image(picture) else _by_signature(file or io.BytesIO(picture))
            most = MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS
            if max(image.size) > MAX_SIDE or not 0 < image.width * image.height <= most:
                raise _RefusedError(
                    f"has {image.width:,} × {image.height:,} pixels, and the limit is {MAX_PIXELS:,} in all, "
                    f"or {MAX_JPEG_PIXELS:,} for a JPEG, and {MAX_SIDE:,} a side"
                )
            is_progressive = isinstance(picture, bytes) and image.info.get("progressive")
            if is_progressive and picture.count(b"\xff\xda") > _MAX_SCANS:
                raise _RefusedError(f"is a progressive JPEG of more than {_MAX_SCANS} scans")
            yield image
    except _RefusedError as error:
        raise ValueError(f"{subject} {error}") from None
    except Exception as error:  # noqa: BLE001 (Pillow's decoders raise errors of many kinds)
        if isinstance(error, OSError) and error.errno and error.filename:
            raise ValueError(f"{subject} cannot be opened: {os.strerror(error.errno)}") from None
        raise ValueError(f"{subject} is broken: {first_line(error)[:200]}") from None


class _RefusedError(Exception):
    """Its message is the rest of a sentence about the picture."""


def _by_signature(file: Any) -> "Image":
    """`Image.open` would try every format that Pillow has, and apply a limit on size of its own."""
    is_sent, start = isinstance(file, io.BytesIO), file.read(12)
    file.seek(0)
    for signature, plugin in _SENT_FORMATS if is_sent else _FILE_FORMATS:
        if signature.match(start):
            image: Image = getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(file)
            return image
    raise _RefusedError(f"is not a JPEG, PNG{' or WebP' if is_sent else ', WebP, BMP, GIF or TIFF'} file")


def _upright_in_colour(image: "Image", is_ours: bool) -> "Image":
    """The image with its EXIF orientation applied, in one of the modes L, RGB and RGBA."""
    from PIL import Image, ImageOps

    image = image if is_ours else image.copy()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255. Cameras and scanners often fill only 12 bits of the 16.
        values = np.asarray(image)
        top = next((top for top in (1, 255, 4095) if values.max() <= top), 65_535)
        return Image.fromarray((values.clip(0, top) * np.float32(255 / top) + 0.5).astype(np.uint8))
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return image if image.mode == mode else image.convert(mode)
