import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from torch import nn

from dropneck import DropneckError, Index, Model
from dropneck.errors import DataWarning, RowError
from dropneck_training import DropBottleneck, from_torch, train
from tests.samples import bars, clusters
from tests.server.rows import assert_close


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def gate(features, kept):
    module = DropBottleneck(features)
    module.logits.data = torch.where(torch.isin(torch.arange(features), torch.tensor(kept)), -3.0, 3.0)
    return module


def in_torch(rows, *modules):
    with torch.no_grad():
        return nn.Sequential(*modules).eval()(torch.as_tensor(rows, dtype=torch.float))


def weight_shapes(model, file):
    graph = onnx.load_from_string(model.files[file]).graph
    return sorted(tuple(each.dims) for each in graph.initializer if len(each.dims) > 1)


def test_gates_leave_the_code_and_the_layers_on_both_sides(tmp_path):
    X, y = clusters()
    hidden = [nn.Linear(24, 32), nn.BatchNorm1d(32), nn.GELU(), gate(32, [1, 5, 9, 30]), nn.Dropout()]
    encoder = nn.Sequential(*hidden, nn.Linear(32, 16), gate(16, [0, 2, 7]))
    head = nn.Sequential(nn.Sigmoid(), nn.Linear(16, 4))
    sample = torch.tensor(X), torch.tensor(y)
    from_torch(encoder, head, sample=sample, classes=["a", "b", "c", "d"], out=tmp_path / "own")
    assert encoder.training
    model, expected = Model.load(tmp_path / "own"), in_torch(X, encoder, head).softmax(dim=1).numpy()
    assert_close(model.encode(X), in_torch(X, encoder)[:, [0, 2, 7]])
    assert_close(model.predict(X).probabilities, expected)
    assert_close(model.decode(model.encode(X[:1])).probabilities, expected[:1])
    assert weight_shapes(model, "encoder.onnx") == [(3, 4), (4, 24)]
    assert weight_shapes(model, "decoder.onnx") == [(4, 3)]
    assert model.info.scores["accuracy"] == pytest.approx((expected.argmax(axis=1) == y).mean())
    assert (model.info.mode, model.info.training.rows) == ("compress", 400)
    assert "3 of 16 values of the code" in model.info.notes[0]
    with pytest.warns(DataWarning, match="unfamiliar_row"):
        model.predict(np.random.default_rng(0).normal(size=(20, 24)))
    assert str(tmp_path.parent).encode() not in b"".join(model.files.values())


class OnChannels(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return self.module(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def test_convolutions_lose_their_filters_and_bits_have_a_stated_cost():
    images, y = bars()
    X = images[:, None] / np.float32(255)
    first = [nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), OnChannels(gate(8, [2, 3, 6])), nn.MaxPool2d(2)]
    second = [nn.Conv2d(8, 12, 3, padding=1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    encoder = nn.Sequential(*first, *second)
    head = nn.Sequential(gate(12, [0, 1, 5, 8, 11]), nn.Linear(12, 1))
    model = from_torch(encoder, head, sample=(X, y), classes=np.arange(2), bits=6)
    assert {(3, 1, 3, 3), (5, 3, 3, 3)} <= set(weight_shapes(model, "encoder.onnx"))
    values, packed = in_torch(X, encoder)[:, [0, 1, 5, 8, 11]].numpy(), model.encode(X, format="packed")
    assert packed.shape == (300, 4)
    assert ((model.encode(X) - values).std(axis=0) < 0.05 * values.std(axis=0)).all()
    np.testing.assert_array_equal(model.decode(packed).probabilities, model.predict(X).probabilities)
    chances = in_torch(X, encoder, head).sigmoid()[:, 0]
    np.testing.assert_allclose(model.predict(X).probabilities[:, 1], chances, atol=1e-3)
    assert [each.code for each in model.info.findings] == ["weights_removed", "cost_of_bits"]
    assert "4 bytes in place of 20" in model.info.notes[1]
    index = Index(model)
    index.add(packed)
    nearest = np.linalg.norm(model.queries(X[:9])[:, None] - model.encode(X), axis=2).min(axis=1)
    assert_close(index.search(X[:9], 1).distances[:, 0], nearest)


def test_a_gate_on_the_inputs_makes_a_select_model_that_can_be_extended():
    X, y = clusters(columns=5)
    table = pd.DataFrame(X, columns=list("abcde")).assign(price=X[:, 1], kind=y)
    encoder, head = nn.Sequential(gate(5, [1, 3]), nn.Linear(5, 6), nn.ReLU()), nn.Linear(6, 1)
    model = from_torch(encoder, head, sample=table, columns=list("abcde"), target="price")
    assert (model.info.mode, model.kept_columns, model.info.task) == ("select", ["b", "d"], "regress")
    expected = in_torch(X, encoder, head)[:, 0]
    assert_close(model.predict(table[["d", "b"]]).predictions, expected)
    assert_close(model.predict(X).predictions, expected)
    with pytest.warns(DataWarning, match="unexpected_gap"):
        assert np.isfinite(model.predict([{"b": None, "d": 1}]).predictions).all()
    extended = train(table, extend=model, target="kind")
    assert_close(extended.predict(table).predictions["price"], expected)
    assert extended.info.scores["kind.accuracy"] > 0.6


def test_a_value_outside_an_embedding_table_is_the_rows_fault():
    ids = torch.randint(10, (60, 3))
    encoder = nn.Sequential(nn.Embedding(10, 4), nn.Flatten())
    model = from_torch(encoder, sample=ids)
    assert_close(model.encode(ids.numpy()), encoder(ids).detach())
    with pytest.raises(RowError, match="tables"):
        model.encode([[1, 2, 99]])


def test_an_extractor_may_hold_a_gate_whose_weights_are_then_gone():
    X, y = clusters()
    extractor = nn.Sequential(nn.Linear(24, 20), nn.ReLU(), gate(20, list(range(7))), nn.Linear(20, 9))
    model = train(X, y, extractor=extractor, freeze=True, bytes=4)
    assert {(7, 24), (9, 7)} <= set(weight_shapes(model, "encoder.onnx"))
    assert model.info.scores["accuracy"] > 0.6


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


X = clusters(60)[0]


def test_a_head_that_gives_one_probability_gets_no_second_sigmoid():
    labels = torch.tensor(X[:, 0] > 0).long()
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.tensor(X), labels), 16)
    encoder = nn.Sequential(nn.Linear(24, 5), gate(5, [1, 2]), Calls(nn.functional.normalize))
    head = nn.Sequential(nn.Linear(5, 2), Calls(lambda logits: logits.softmax(dim=1)[:, 1].clamp(0.01, 0.99)))
    model = from_torch(encoder, head, sample=loader, classes=["no", "yes"])
    assert_close(model.predict(X).probabilities[:, 1], in_torch(X, encoder, head))
    assert (model.code.dims, model.info.training.rows, model.info.score_names["roc_auc"]) == (
        2,
        60,
        "ROC AUC",
    )


WRONG = {
    "is a torch.nn.Module, not a str": lambda: from_torch("encoder.pt", sample=X),
    "`head` is a torch.nn.Module": lambda: from_torch(nn.ReLU(), torch.relu, sample=X),
    "give a `sample`": lambda: from_torch(nn.ReLU()),
    "not numbers": lambda: from_torch(nn.ReLU(), sample=object()),
    "two rows that differ": lambda: from_torch(nn.ReLU(), sample=X[:1]),
    "60 rows, and there are 2 labels": lambda: from_torch(nn.ReLU(), sample=(X, [0, 1])),
    "--bits": lambda: from_torch(nn.ReLU(), sample=X, bits=9),
    "order counts": lambda: from_torch(nn.ReLU(), sample=X, classes={"a", "b"}),
    "--classes": lambda: from_torch(nn.ReLU(), sample=X, classes=3),
    "no such option": lambda: from_torch(nn.ReLU(), sample=X, keep=3),
    "2 names, and a row has 24": lambda: from_torch(nn.ReLU(), sample=X, columns=["a", "b"]),
    "path of the model folder": lambda: from_torch(nn.ReLU(), sample=X, out=3),
    "fails on rows of the shape 24": lambda: from_torch(nn.Linear(5, 2), sample=X),
    "returns a tuple": lambda: from_torch(Calls(lambda x: (x, x)), sample=X),
    "random operator": lambda: from_torch(Calls(lambda x: x + torch.randn_like(x)), sample=X),
    "rows affect one another": lambda: from_torch(Calls(lambda x: x - x.mean(dim=0)), sample=X),
}


@pytest.mark.parametrize(("message", "call"), WRONG.items(), ids=WRONG)
def test_wrong_arguments_are_named(message, call):
    with pytest.raises(DropneckError, match=message):
        call()
