import numpy as np
import onnxruntime as ort
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dropneck.errors import OptionError, RowError
from dropneck.model.codes import FloatCode, Quantiser, ScalarCode
from dropneck_training.export.model import encoder_graph
from dropneck_training.nn.graph import Networks
from tests.blocks import array_of


def layout(bits, *widths):
    return ScalarCode(
        dims=widths[-1] * 8 // bits,
        bits=bits,
        bytes=widths[-1],
        widths=widths,
        quantiser=Quantiser(low=-1, step=0.5),
    )


def packed_by_onnx(code, levels):
    graph = encoder_graph(Networks(array_of(code.dims), code, nn.Sequential(), nn.Sequential()), code.dims)
    return ort.InferenceSession(graph.SerializeToString()).run(
        ["packed"], {"inputs": levels.astype(np.float32)}
    )[0]


@given(st.integers(1, 8), st.integers(1, 6), st.integers(1, 6), st.integers(0, 2**32))
def test_packing_is_a_little_endian_bit_stream_whose_prefixes_unpack(bits, short, more, seed):
    code = layout(bits, short, short + more)
    levels = np.random.default_rng(seed).integers(2**bits, size=(5, code.dims))
    packed = packed_by_onnx(code, levels)
    for row, stored in zip(levels.tolist(), packed, strict=True):
        stream = sum(level << (at * bits) for at, level in enumerate(row))
        assert stored.tobytes() == stream.to_bytes(code.bytes, "little")
    np.testing.assert_array_equal(code.unpack(packed), -1 + 0.5 * levels)
    np.testing.assert_array_equal(code.unpack(packed[:, :short]), -1 + 0.5 * levels[:, : short * 8 // bits])


def test_a_short_code_is_padded_with_zeros_for_the_decoder():
    assert layout(4, 1, 2).read([b"\x21"]).tolist() == [[-0.5, 0, 0, 0]]
    assert layout(4, 1, 2).read([[1, 2]]).tolist() == [[1, 2, 0, 0]]


@pytest.mark.parametrize(
    ("codes", "cause"),
    [
        ([], "at least one"),
        ([b"abc"], "1 or 2 bytes, got 3"),
        ([[1, 2, 3]], "2 or 4 values, got 3"),
        ([[1, 2], b"a"], "row 1: this code differs"),
        ([[1, True]], "not a boolean"),
        ([[1, 2], [1, 1e39]], "row 1: expected a finite"),
        (np.array([[1, np.nan]]), "finite"),
        (np.zeros(4), "one code a row"),
    ],
)
def test_bad_codes_are_refused_with_the_cause(codes, cause):
    with pytest.raises(RowError, match=cause):
        layout(4, 1, 2).read(codes)


def test_only_served_widths_can_be_asked_for():
    with pytest.raises(OptionError, match="1 or 2 bytes, not 3"):
        layout(4, 1, 2).width("packed", 3)
    with pytest.raises(OptionError, match="no packed form"):
        FloatCode.of(2).width("packed", None)
