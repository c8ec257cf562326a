"""However a picture was saved, the embedder gets the pixels that a viewer would show."""

import base64
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, JpegImagePlugin

from dropneck.model.embedder import Framing
from dropneck.model.pictures import as_file, decoded, from_base64, pixel_count
from tests.pictures import file_of, scene

FRAMING = Framing(size=(24, 32), crop=0.9, resample=Image.Resampling.BICUBIC)
IMAGE = scene("sand", np.random.default_rng(0), (120, 80))
GREY = IMAGE.convert("L")
FILES = [file_of(IMAGE, format) for format in ("JPEG", "PNG", "WEBP")]


def distance(one, other):
    return np.abs(decoded(one, FRAMING).astype(int) - decoded(other, FRAMING)).mean()


def deep(top):
    return Image.fromarray((np.asarray(GREY) * (top / 255)).round().astype(np.uint16))


@pytest.mark.parametrize(
    ("file", "seen"),
    [
        *((file, IMAGE) for file in FILES),
        (file_of(IMAGE, "JPEG", progressive=True), IMAGE),
        (file_of(IMAGE.convert("CMYK"), "JPEG"), IMAGE),
        (file_of(IMAGE.quantize()), IMAGE),
        (file_of(IMAGE.convert("RGBA")), IMAGE),
        (file_of(GREY, "JPEG"), GREY.convert("RGB")),
        (file_of(GREY.convert("LA")), GREY),
        (file_of(GREY.convert("1")), GREY.convert("1").convert("RGB")),
        *((file_of(deep(top)), GREY) for top in (255, 4095, 65_535)),
    ],
    ids=lambda each: getattr(each, "mode", ""),
)
def test_every_kind_of_file_gives_the_same_pixels(file, seen):
    assert distance(file, seen) < 2.5


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_a_camera_s_rotation_is_undone(format, orientation, stored):
    (exif := Image.Exif())[0x0112] = orientation
    turned = IMAGE.transpose(Image.Transpose[stored])
    assert distance(file_of(turned, format, exif=exif), IMAGE) < 2.5 < distance(turned, IMAGE)


def test_what_is_transparent_is_white_whatever_colour_it_hides():
    hidden = IMAGE.copy()
    hidden.putalpha(0)
    with_key = Image.new("RGB", (9, 9), "red").quantize()
    for file in (file_of(hidden), file_of(hidden, "WEBP"), file_of(with_key, transparency=0)):
        assert decoded(file, FRAMING).min() == 255


def test_a_large_jpeg_is_decoded_at_a_reduced_size(monkeypatch):
    large, sizes, load = file_of(IMAGE.resize((2400, 1600)), "JPEG"), [], JpegImagePlugin.JpegImageFile.load
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda own: sizes.append(own.size) or load(own)
    )
    assert distance(large, IMAGE) < 2.5
    assert set(sizes) == {(300, 200)}


@pytest.mark.parametrize("size", [(6000, 5000), (70_000, 1), (50_000, 50_000)])
def test_too_many_pixels_are_refused_from_the_header_alone(size):
    header = b"IHDR" + struct.pack(">II", *size) + FILES[1][24:29]
    file = FILES[1][:12] + header + struct.pack(">I", zlib.crc32(header)) + FILES[1][33:]
    with pytest.raises(ValueError, match=f"{size[0]:,} × {size[1]:,} pixels, and the limit is 25,000,000"):
        pixel_count(file)


def test_a_jpeg_of_endless_scans_is_refused():
    file = file_of(IMAGE, "JPEG", progressive=True)
    with pytest.raises(ValueError, match="more than 500 scans"):
        pixel_count(file[:-2] + file[file.rindex(b"\xff\xda") : -2] * 600 + file[-2:])


@pytest.mark.parametrize("file", FILES, ids=len)
def test_half_a_file_is_broken(file):
    with pytest.raises(ValueError, match="is broken"):
        decoded(file[: len(file) * 3 // 4], FRAMING)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(FILES), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=6))
def test_a_damaged_file_is_decoded_or_refused(file, changes):
    damaged = bytearray(file)
    for at, value in changes:
        damaged[at % len(file)] = value
    try:
        outcome = decoded(bytes(damaged), FRAMING).shape
    except ValueError as error:
        outcome = str(error)[:12]
    assert outcome in ((24, 32, 3), "the picture ")


@given(st.integers(1, 5000), st.integers(1, 5000), st.floats(0.1, 1))
def test_the_crop_lies_inside_the_picture_and_keeps_its_proportions(width, height, crop):
    left, top, right, bottom = FRAMING.changed(crop=crop).box(width, height)
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height
    assert (right - left) / (bottom - top) == pytest.approx(32 / 24)


@pytest.mark.parametrize("suffix", ["bmp", "gif", "tif"])
def test_other_formats_are_read_only_from_disk_and_are_sent_as_png(tmp_path, suffix):
    IMAGE.save(path := tmp_path / f"a.{suffix}")
    assert distance(path, IMAGE) < 2.5
    assert distance(as_file(path), path) == 0
    with pytest.raises(ValueError, match="not a JPEG, PNG or WebP"):
        pixel_count(path.read_bytes())


@pytest.mark.parametrize("file", FILES, ids=len)
def test_base64_is_read_as_programs_write_it(file):
    plain = base64.b64encode(file).decode()
    url_safe = base64.urlsafe_b64encode(file).decode()
    for text in (
        plain,
        plain.rstrip("="),
        url_safe,
        base64.encodebytes(file).decode(),
        f"data:image/x;base64,{plain}",
    ):
        assert from_base64(text) == file
    assert from_base64("photos/rose") is None
