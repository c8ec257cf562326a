"""The C encoder of windows, compiled for this machine and given one sample at a time."""

import ctypes
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
import torch

from dropneck_training.export.c import export_c
from tests.integer import STREAMS, awkward_rows, stream_encoder, windows_of
from tests.training.test_c_export import STRICT

pytestmark = [
    pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler"),
    pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning"),
]

STUCK, OUT_OF_RANGE = 1, 2
DRIVER = """
#include "encoder.h"

static encoder_state state;

int self_test(void) { return encoder_self_test(&state); }

/* For each sample: whether a code is ready, the code, and each channel's faults. */
void run(const float *samples, int count, uint8_t *out)
{
    encoder_reset(&state);
    for (; count > 0; count--, samples += ENCODER_READINGS) {
        out[0] = encoder_push(&state, samples, out + 1);
        out += 1 + ENCODER_CODE_BYTES;
        for (int i = 0; i < ENCODER_READINGS; i++) *out++ = state.health.faults[i];
    }
}
"""


class Device:
    def __init__(self, kind, bits, folder):
        self.model, self.encoder, self.stream = stream_encoder(kind, bits)
        export_c(self.model, folder)
        (folder / "driver.c").write_text(DRIVER)
        checks = ["-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error", "-shared", "-fPIC"]
        subprocess.run(["cc", *STRICT, *checks, *folder.glob("*.c"), "-o", folder / "device.so"], check=True)
        self.library = ctypes.CDLL(folder / "device.so")

    def run(self, stream):
        """The samples at which codes were ready, those codes, and the faults at those samples."""
        stream, size = np.ascontiguousarray(stream, "f"), self.model.code.bytes
        out = np.zeros((len(stream), 1 + size + stream.shape[1]), np.uint8)
        self.library.run(ctypes.c_void_p(stream.ctypes.data), len(stream), ctypes.c_void_p(out.ctypes.data))
        ready = np.flatnonzero(out[:, 0])
        return ready, out[ready, 1 : 1 + size], out[ready, 1 + size :]


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return cache(lambda kind, bits: Device(kind, bits, tmp_path_factory.mktemp("c")))


@pytest.mark.parametrize(("kind", "bits"), list(zip(STREAMS, (4, 8, 3, 5, 8), strict=True)))
def test_c_onnxruntime_and_torch_give_the_same_bits(device, kind, bits):
    own = device(kind, bits)
    model, stream = own.model, np.vstack([own.stream, awkward_rows(own.model, own.stream, 500)])
    (ready, codes, _), windows = own.run(stream), windows_of(model, stream)
    assert np.array_equal(
        ready, model.info.window.length - 1 + model.info.window.step * np.arange(len(windows))
    )
    assert np.array_equal(codes, model.encode(windows, format="packed"))
    assert len(np.unique(codes, axis=0)) > 30
    assert np.allclose(model.code.unpack(codes), own.encoder(torch.from_numpy(windows).flatten(1)), atol=1e-5)
    assert np.array_equal(codes[:1], model.encode(windows[:1], format="packed"))
    assert own.library.self_test()


def test_a_missing_reading_starts_a_new_window_as_it_does_in_a_file(device):
    own = device("means", 4)
    stream = own.stream[:700].copy()
    stream[[150, 333, 340], [0, 3, 1]] = np.nan
    ready, codes, faults = own.run(stream)
    assert np.array_equal(codes, own.model.encode(stream, format="packed"))
    assert 250 in ready
    assert not faults.any()


def test_the_device_reports_the_faults_that_the_server_warns_of(device):
    own = device("means", 4)
    stream = own.stream[:1000].copy()
    stream[200:400, 1], stream[300:400:2, 1], stream[600, 2] = 0, -0.0, 1e6
    faults = own.run(stream)[2]
    assert {*faults[:, 1], *faults[:, 2]} == {0, STUCK, OUT_OF_RANGE}
    bits, block = {"stuck_channel": STUCK, "out_of_range": OUT_OF_RANGE}, own.model.inputs.window
    for window, found in zip(windows_of(own.model, stream), faults, strict=True):
        warned = {each.column: bits[each.code] for each in block.notices(window.reshape(1, -1))}
        assert found.tolist() == [warned.get(name, 0) for name in block.kept_names]
