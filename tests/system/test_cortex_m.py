"""The C encoder on emulated microcontrollers. Run with `-s` to see what it takes there."""

import numpy as np
import pytest

from benchmarks import cortex_m
from dropneck_training import train
from tests.integer import KINDS, STREAMS, awkward_rows, random_encoder, stream_encoder, windows_of


@pytest.fixture(scope="module")
def digits(demos, tmp_path_factory):
    path = demos.parent / "training/examples/digits.npz"
    model = train(path, target="y", bytes=4, encoder_kb=1, out=tmp_path_factory.mktemp("digits"))
    return model, model.inputs.read(np.load(path)["X"][:1000])


def test_the_report_plots_score_against_encoder_size(digits):
    assert b"Score against encoder size" in digits[0].files["report.html"]


@pytest.mark.parametrize("cpu", cortex_m.BOARDS)
def test_a_trained_encoder_gives_onnxruntimes_bytes(digits, cpu):
    model, rows = digits
    run = cortex_m.run(model, rows, cpu)
    print(f"\n{cpu}: {run.flash} bytes of flash, {run.ram} of RAM, {run.instructions} instructions a row")
    assert np.array_equal(run.codes, model.run(model.plan("packed"), rows)[0])
    assert model.manifest.encoder.integer.bytes < run.flash < 2048
    assert run.ram < 256


@pytest.mark.parametrize("cpu", cortex_m.BOARDS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_reading_gives_onnxruntimes_bytes(kind, cpu):
    model, _, rows = random_encoder(kind, bits=6)
    rows = awkward_rows(model, rows)
    assert np.array_equal(cortex_m.run(model, rows, cpu).codes, model.run(model.plan("packed"), rows)[0])


@pytest.mark.parametrize("cpu", cortex_m.BOARDS)
@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_gives_onnxruntimes_bytes(kind, cpu):
    model, _, stream = stream_encoder(kind)
    stream = awkward_rows(model, stream, 400)
    expected = model.run(model.plan("packed"), model.inputs.read(windows_of(model, stream)))[0]
    assert np.array_equal(cortex_m.run(model, stream, cpu).codes, expected)
