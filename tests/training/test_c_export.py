"""The C encoder, compiled for this machine. tests/system runs it on a Cortex-M."""

import ctypes
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dropneck_training import save, train
from dropneck_training.export.c import c_sources, export_c
from tests.integer import AWKWARD, awkward_rows, random_encoder, stream_encoder
from tests.samples import clusters

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
CASES = [("pixels", 4), ("uneven array", 1), ("table", 3), ("table of doubles", 8), ("dark pixels", 6)]


class Compiled:
    def __init__(self, model, folder, *flags):
        self.model, library = model, folder / f"{len(list(folder.iterdir()))}.so"
        command = ["cc", *STRICT, *flags, "-shared", "-fPIC", *folder.glob("*.c"), "-o", library]
        subprocess.run(command, check=True)
        self.library = ctypes.CDLL(library)
        self.library.encoder_encode.restype = self.library.encoder_self_test.restype = ctypes.c_bool

    def encode(self, row):
        code = np.zeros(self.model.code.bytes, np.uint8)
        pointers = (each.ctypes.data_as(ctypes.c_void_p) for each in (np.ascontiguousarray(row), code))
        return code.tolist() if self.library.encoder_encode(*pointers) else None


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def build(kind, bits):
        model, encoder, rows = random_encoder(kind, bits)
        export_c(model, folder := tmp_path_factory.mktemp("c"))
        return (
            Compiled(model, folder, "-O1", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"),
            encoder,
            rows,
        )

    return build


def packed(model, rows):
    return model.run(model.plan("packed"), rows)[0].tolist()


@pytest.mark.parametrize(("kind", "bits"), CASES)
def test_c_onnxruntime_and_torch_give_the_same_bits(built, kind, bits):
    compiled, encoder, rows = built(kind, bits)
    model, rows = compiled.model, awkward_rows(compiled.model, rows)
    codes = packed(model, rows)
    assert len({tuple(code) for code in codes}) > 200
    assert [compiled.encode(row) for row in rows] == codes
    assert np.allclose(model.code.unpack(np.uint8(codes)), encoder(torch.from_numpy(rows)), atol=1e-5)
    assert [packed(model, row[None])[0] for row in rows[:20]] == codes[:20]
    assert compiled.library.encoder_self_test()


@pytest.mark.parametrize(("kind", "bits"), CASES[1:4])
@given(data=st.data())
def test_any_finite_readings_get_the_same_code(built, kind, bits, data):
    compiled, _, rows = built(kind, bits)
    cells = st.floats(width=8 * rows.itemsize, allow_infinity=False, allow_nan="table" in kind)
    row = data.draw(arrays(rows.dtype, rows.shape[1], elements=cells))
    assert [compiled.encode(row)] == packed(compiled.model, row[None])


def test_readings_that_the_server_refuses_are_refused(built):
    for case, bad in ((CASES[0], np.nan), (CASES[0], np.inf), (CASES[3], -np.inf)):
        compiled, _, rows = built(*case)
        assert compiled.encode(np.append(rows[0, :-1], rows.dtype.type(bad))) is None


class Health(ctypes.Structure):
    _fields_ = (("room", ctypes.c_int64 * 1000),)


def faults(compiled, rows):
    health, compiled.library.encoder_check.restype = Health(), ctypes.c_uint8
    pointers = (row.ctypes.data_as(ctypes.c_void_p) for row in np.ascontiguousarray(rows))
    return [compiled.library.encoder_check(ctypes.byref(health), each) for each in pointers]


@pytest.mark.parametrize("case", CASES[1:4])
def test_a_reading_is_out_of_range_where_the_server_warns_of_it(built, case):
    compiled, _, rows = built(*case)
    model, mixed = compiled.model, rows[:200].copy()
    mixed[::2] = awkward_rows(model, rows, 100)
    warned = [{each.code for each in model.inputs.blocks[0].notices(row[None])} for row in mixed]
    found = faults(compiled, mixed)
    assert not any(found[1::2])
    assert all(own == 2 for own, codes in zip(found, warned, strict=True) if "out_of_range" in codes)
    assert found.count(2) > 10


def test_a_dead_sensor_is_stuck_sooner_than_a_column_that_often_repeats(tmp_path):
    X, y = clusters(columns=4)
    X[:, 0] = np.arange(len(X)) % 50 == 0
    model = train(X, y, bytes=1, encoder_kb=1, require=["x0", "x1", "x2", "x3"])
    assert model.manifest.encoder.integer.stuck_after == (pytest.approx(900, rel=0.3), 32, 32, 32)
    export_c(model, tmp_path)
    compiled, dead = Compiled(model, tmp_path), X.copy()
    dead[100:200, 2] = 0
    assert not any(faults(compiled, X))
    assert np.flatnonzero(faults(compiled, dead)).tolist() == list(range(131, 200))
    assert faults(compiled, dead)[150] == 1


def test_two_encoders_link_into_one_program(built, cli, tmp_path):
    for prefix, model in (("camera", built(*CASES[0])[0].model), ("Wrist_2", stream_encoder("means")[0])):
        save(model, tmp_path / "models" / prefix)
        cli("export", f"models/{prefix}", "--prefix", prefix, "--out", ".")
    (tmp_path / "main.c").write_text(
        '#include "camera.h"\n#include "Wrist_2.h"\nstatic Wrist_2_state state;\nint main(void) {\n'
        "return !(camera_self_test() && Wrist_2_self_test(&state) && CAMERA_STUCK && WRIST_2_STEP); }\n"
    )
    subprocess.run(["cc", *STRICT, "main.c", "camera.c", "Wrist_2.c", "-o", "both"], check=True)
    assert subprocess.run(["./both"]).returncode == 0
    for bad in ("2nd", "../up", "a-b", "", "größe"):
        assert "--prefix" in cli("export", "models/camera", "--prefix", bad, "--out", "other", code=2)


def test_the_self_test_notices_one_changed_weight(built, tmp_path):
    model = built(*CASES[0])[0].model
    source, _ = export_c(model, tmp_path)
    changed = re.sub(
        r"(code_weights\[.*\n *)(-?\d+)", lambda at: at[1] + str(int(at[2]) ^ 1), source.read_text(), count=1
    )
    source.write_text(changed)
    assert not Compiled(model, tmp_path).library.encoder_self_test()


def test_names_stay_text(built, tmp_path):
    model = built(*CASES[2])[0].model
    export_c(model, tmp_path)
    (tmp_path / "names.c").write_text('#include "encoder.h"\nconst char *names[] = ENCODER_COLUMN_NAMES;\n')
    names = (ctypes.c_char_p * len(model.kept_columns)).in_dll(Compiled(model, tmp_path).library, "names")
    assert [name.decode() for name in names] == list(model.kept_columns)
    assert AWKWARD[0] in model.kept_columns
    assert "#error" in (tmp_path / "encoder.h").read_text()


def test_the_command_replaces_nothing_unless_forced(built, cli, tmp_path):
    model = save(built(*CASES[0])[0].model, tmp_path / "model")
    assert model.model_id in cli("export", "model", "--format", "c", "--out", "src/encoder")
    (tmp_path / "src/encoder/encoder.c").unlink()
    assert "--force" in cli("export", "model", "--out", "src/encoder", code=1)
    assert [path.name for path in (tmp_path / "src/encoder").iterdir()] == ["encoder.h"]
    cli("export", "model", "--out", "src/encoder", "--force")


def test_a_float_encoder_is_refused_with_the_option_that_makes_one(cli, demos, tmp_path):
    assert "--encoder-kb" in cli("export", demos / "digits", "--format", "c", "--out", "src", code=1)
    assert not (tmp_path / "src").exists()


def test_an_export_that_stops_at_any_step_never_pairs_two_models_files(built, tmp_path, monkeypatch):
    old, new = (built(*case)[0].model for case in CASES[:2])
    export_c(old, tmp_path)
    seen, replace = [], Path.replace

    def watched(path, target):
        """Notes what a kill just after this step would leave."""
        replace(path, target)
        seen.append({each.name: new.model_id in each.read_text() for each in tmp_path.glob("encoder.*")})

    monkeypatch.setattr(Path, "replace", watched)
    export_c(new, tmp_path, force=True)
    assert seen == [{"encoder.c": True}, {"encoder.c": True, "encoder.h": True}]


def test_another_models_header_does_not_compile(built, tmp_path):
    for name, case in zip(("encoder.c", "encoder.h"), CASES, strict=False):
        (tmp_path / name).write_text(c_sources(built(*case)[0].model)[name])
    done = subprocess.run(["cc", "-c", "encoder.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert "encoder.h is from another model" in done.stderr
