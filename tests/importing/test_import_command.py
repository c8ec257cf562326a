import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import numpy_helper

from dropneck import Client, Model
from tests.samples import clusters
from tests.server.process import DROPNECK, serving
from tests.server.rows import assert_close

X, Y = clusters(200, columns=6, classes=3)
FIRST, SECOND = (np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in [(6, 4), (4, 3)])
GATE = np.array([2, 0, 2, 0], np.float32)
NAMES = np.array(["low", "mid", "high"])


def write(name, body, signature="(float[N, 6] x) => (float[N, 4] y)", opset=18, **saving):
    header = f'<ir_version: 8, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} own {signature} {{ {body} }}")
    weights = {"first": FIRST, "second": SECOND, "gate": GATE}
    model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in weights.items())
    onnx.save(model, name, **saving)
    return name


@pytest.fixture
def files(cli):
    write("encoder.onnx", "h = MatMul(x, first) t = Tanh(h) y = Mul(t, gate)", opset=11)
    write("decoder.onnx", "y = MatMul(x, second)", "(float[N, 4] x) => (float[N, 3] y)")
    table = pd.DataFrame(X, columns=list("abcdef")).assign(level=NAMES[Y])
    table.to_csv("sample.csv", index=False)
    np.savez("sample.npz", X=X, y=Y)
    return table


def test_it_needs_no_torch_and_its_model_is_like_any_other(cli, files):
    options = "--decoder decoder.onnx --classes low,mid,high --target level --sample sample.csv --out own"
    command = [sys.executable, "-X", "importtime", *DROPNECK[1:], "import", "encoder.onnx", *options.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"\| +(torch|tokenizers|onnxscript)$", done.stderr, re.M)
    codes = np.tanh(X @ FIRST) * GATE
    expected = NAMES[(codes @ SECOND).argmax(axis=1)]
    with serving("own") as server, Client(server.url) as client:
        assert_close(client.encode(files), codes[:, [0, 2]])
        assert client.predict(files).predictions.tolist() == expected.tolist()
        assert "Confusion matrix" in server.get("/models/own/report").text
    assert f"{np.mean(expected == files['level']):.3f}" in cli("evaluate", "own", "sample.csv")
    cli("encode", "own", "sample.csv", "--out", "codes.parquet")
    cli("predict", "own", "--codes", "codes.parquet", "--out", "answers.csv")
    assert pd.read_csv("answers.csv")["prediction"].tolist() == expected.tolist()
    assert "imported" in cli("train", "sample.csv", "--like", "own", "--out", "next", code=2)


def test_an_encoder_alone_may_have_external_weights_a_branch_and_a_packed_code(cli, files):
    body = """
        yes = Constant <value = bool {1}> ()
        y = If (yes) <then_branch = a () => (float[N, 4] p) { p = MatMul(x, first) },
                      else_branch = b () => (float[N, 4] q) { q = MatMul(x, first) }>
    """
    write("alone.onnx", body, save_as_external_data=True, location="weights.bin", size_threshold=0)
    shown = cli("import", "alone.onnx", "--sample", "sample.npz", "--bits", 8, "--out", "own")
    assert "4 bytes in place of 16" in shown
    Path("weights.bin").unlink()
    np.testing.assert_allclose(Model.load("own").encode(X), X @ FIRST, atol=0.1)
    assert "recall_at_10" in cli("evaluate", "own", "sample.npz")
    assert "'weights.bin'" in cli("import", "alone.onnx", "--sample", "sample.npz", "--out", "other", code=1)


def test_outputs_are_numbered_classes_or_named_amounts(cli, files):
    common = "import", "encoder.onnx", "--decoder", "decoder.onnx", "--sample", "sample.npz", "--force"
    cli(*common, "--out", "own")
    assert Model.load("own").classes == (0, 1, 2)
    cli(*common, "--out", "own", "--classes", "2, 1, 0")
    assert Model.load("own").classes == (2, 1, 0)
    cli(*common, "--out", "own", "--target", "p", "--target", "q", "--target", "r")
    assert_close(Model.load("own").predict(X).predictions["r"], (np.tanh(X @ FIRST) * GATE) @ SECOND[:, 2])
    assert "recall_at_10" not in Model.load("own").info.scores


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


MULTIPLY = "y = MatMul(h, first)"
REFUSED = {
    "fixed batch axis of 1": ("y = MatMul(x, first)", "(float[1, 6] x) => (float[1, 4] y)"),
    "fixed batch axis inside": (f"s = Constant <value = int64[2] {{1, 6}}> () h = Reshape(x, s) {MULTIPLY}",),
    "random operator RandomNormalLike": (f"n = RandomNormalLike(x) h = Add(x, n) {MULTIPLY}",),
    "random operator Dropout": (f'on = Constant <value = bool {{1}}> () h = Dropout(x, "", on) {MULTIPLY}',),
    "rows affect one another": (f"h = Softmax <axis = 0> (x) {MULTIPLY}",),
    "must be the rows": ("y = Transpose(x)",),
    "NaN or infinity": (f"h = Log(x) {MULTIPLY}",),
    "one tensor as its input": (
        f"h = Add(x, z) {MULTIPLY}",
        "(float[N, 6] x, float[N, 6] z) => (float[N, 4] y)",
    ),
    "shape 5, and would get 6": ("y = Relu(x)", "(float[N, 5] x) => (float[N, 5] y)"),
    "cannot load": ("y = NoSuchOperator(x)",),
}


@pytest.mark.parametrize(("message", "graph"), REFUSED.items(), ids=REFUSED)
def test_what_cannot_be_served_is_refused_with_its_cause(cli, files, message, graph):
    shown = cli("import", write("bad.onnx", *graph), "--sample", "sample.npz", "--out", "own", code=1)
    assert message in " ".join(shown.split())
    assert not Path("own").exists()


def test_nothing_is_unpickled_and_mistakes_in_the_options_are_named(cli, files):
    def refusal(*arguments, code=2):
        return " ".join(cli("import", *arguments, "--out", "own", code=code).split())

    Path("model.pt").write_bytes(pickle.dumps(Bomb()))
    np.save("objects.npy", np.array([[Bomb()]]), allow_pickle=True)
    assert "not an ONNX file" in refusal("model.pt", "--sample", "sample.npz", code=1)
    refusal("encoder.onnx", "--sample", "objects.npy", code=1)
    assert not Path("unpickled").exists()
    both = "encoder.onnx", "--decoder", "decoder.onnx", "--sample", "sample.csv"
    assert "other values in 'level'" in refusal(*both, code=1)
    assert "name their classes" in refusal(*both, "--target", "level")
    assert "takes 3 different --classes" in refusal(*both, "--target", "level", "--classes", "low,mid")
    assert "'high' is not among" in refusal(*both, "--target", "level", "--classes", "low,mid,top", code=1)
    assert "there is none" in refusal("encoder.onnx", "--sample", "sample.npz", "--classes", "a,b")
