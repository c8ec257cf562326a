"""A model's input as a list of blocks, and the ids and the manifest that go with it."""

import json
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.engine.served import ServedModel
from dropneck.errors import DataWarning, ModelError, OptionError, RowError
from dropneck.model.columns import NumberColumn, TextColumn
from dropneck.model.inputs import ColumnsBlock, Inputs
from dropneck.model.inputs.block import Block
from dropneck.model.preprocessing import Preprocessor
from dropneck.train_options import TrainOptions
from dropneck_training import train
from dropneck_training.data.units import Unit, units_of
from tests.blocks import array_of
from tests.samples import customers
from tests.server.handmade import write_classifier

ROWS = [
    {"id": 7, "size": 2.5, "body": "late parcel", "plan": "pro"},
    {"id": 8, "size": None, "body": "my refund", "plan": "basic"},
]


@pytest.fixture(scope="module")
def mixed(mixed_folder):
    return Model.load(mixed_folder)


def test_the_encoder_reads_each_blocks_features_in_turn(mixed, queues):
    (features,) = mixed.preprocessor.pieces(mixed.inputs.read(ROWS), [])
    text = Model.load(queues)
    (vectors,) = text.preprocessor.pieces(text.inputs.read([row["body"] for row in ROWS]), [])
    np.testing.assert_array_equal(features, np.c_[[[2.5, 1], [np.nan, 0]], vectors].astype(np.float32))
    assert mixed.kept_columns == ["size", "plan", "body"]


def test_every_form_of_a_row_of_several_blocks_gets_the_same_code(mixed, mixed_folder, cli):
    expected, frame = mixed.encode(ROWS), pd.DataFrame(ROWS)
    np.testing.assert_array_equal(mixed.encode([list(row.values()) for row in ROWS]), expected)
    np.testing.assert_array_equal(mixed.encode(frame), expected)
    np.testing.assert_array_equal(mixed.encode(frame.to_numpy()[:, 1:], columns=list(frame)[1:]), expected)
    np.testing.assert_array_equal(mixed.encode(ROWS[1:]), expected[1:])
    frame.to_csv("rows.csv", index=False)
    cli("encode", mixed_folder, "rows.csv", "--out", "codes.npy")
    np.testing.assert_array_equal(np.load("codes.npy"), expected)


def test_each_block_warns_of_its_own_part(mixed):
    with pytest.warns(DataWarning) as raised:
        mixed.predict([ROWS[0], {**ROWS[0], "body": "", "plan": "proo"}])
    unseen, empty = (str(each.message) for each in raised)
    assert unseen.startswith("unseen_category: column 'plan'")
    assert unseen.endswith("the nearest is 'pro'")
    assert empty.startswith("empty_text: column 'body', 1 of the rows from row 1")


@pytest.mark.parametrize(("column", "cell"), [("body", 3), ("size", [])])
def test_each_block_refuses_its_own_bad_cell(mixed, column, cell):
    with pytest.raises(RowError) as caught:
        mixed.inputs.read([ROWS[0], {**ROWS[0], column: cell}])
    assert (caught.value.row, caught.value.column) == (1, column)


def test_a_block_without_a_kept_feature_is_left_out_and_list_rows_stay_as_they_were(mixed):
    inputs = mixed.inputs.keeping([1])
    assert (inputs.kept_names, inputs.text_embedder, inputs.names) == (("plan",), None, mixed.inputs.names)


def test_a_large_picture_is_described_by_its_shape(tmp_path):
    size = 64 * 64 * 3
    pictures = array_of(64, 64, 3, low=(0,) * size, high=(200, 255) * (size // 2))
    model = write_classifier(tmp_path / "model", pictures, pooled=True)
    assert (tmp_path / "model/manifest.json").stat().st_size < 300_000
    (block,) = json.loads(model.files["manifest.json"])["inputs"]["blocks"]
    assert block["shape"] == [64, 64, 3]
    assert (block["ranges"]["low"], block["ranges"]["high"]) == ([0], [255])
    assert [(each.name, each.range) for each in model.info.columns] == [("x0 to x12287", (0, 255))]
    assert ServedModel(model).batch_work <= 170
    with pytest.raises(RowError, match=r"rows of the shape \(64, 64, 3\), got \(3, 64, 64\)"):
        model.inputs.read(np.zeros((1, 3, 64, 64)))
    with pytest.warns(DataWarning, match="out_of_range: column 'x5'.* 0 to 255"):
        model.predict(np.where(np.arange(size) == 5, 9000, 0).reshape(1, 64, 64, 3))


@pytest.mark.filterwarnings("ignore::dropneck.errors.TrainingWarning")
def test_code_id_changes_with_the_code_and_not_with_the_heads():
    table = customers(300).drop(columns="spend")
    first, other_head, other_code = (
        train(table, target="churn", bytes=1, **options) for options in ({}, {"min_recall": 0.9}, {"seed": 1})
    )
    assert len({first.model_id, other_head.model_id, other_code.model_id}) == 3
    assert first.info.code_id == other_head.code_id != other_code.code_id
    np.testing.assert_array_equal(first.encode(table), other_head.encode(table))
    files = dict(first.files)
    files["manifest.json"] = files["manifest.json"].replace(
        first.code_id.encode(), other_code.code_id.encode()
    )
    with pytest.raises(ModelError, match="altered"):
        Model("altered", files)


class LettersBlock(Block):
    """The least that a block of several features must define."""

    kind: Literal["letters"] = "letters"

    @property
    def kept(self):
        return (TextColumn(name=self.name),)

    @property
    def features(self):
        return tuple(NumberColumn(name=letter, low=0, high=9, typical=1) for letter in "abc")

    def read_cells(self, cells):
        return np.array([[text.count(letter) for letter in "abc"] for text in cells[0]])


def test_a_new_block_reads_every_form_of_row_and_is_one_column_to_the_budget():
    size = ColumnsBlock(columns=[NumberColumn(name="size", low=0, high=9, typical=1)])
    inputs = Inputs.model_construct(blocks=(LettersBlock(name="word"), size))
    for rows in ([{"word": "abba", "size": 7}], [["abba", 7]], {"word": ["abba"], "size": [7]}):
        features, _ = Preprocessor(inputs, {}, "cpu", 1, None).prepare(inputs.read(rows))
        assert (features.tolist(), features.dtype) == ([[2, 2, 0, 7]], np.float32)
    assert units_of(inputs, TrainOptions(cost={"word": 5})) == (Unit((0, 1, 2), 5, size=1), Unit((3,)))
    with pytest.raises(OptionError, match="'word' can only be kept or dropped together"):
        inputs.keeping([0, 3])


def test_one_numpy_string_is_not_read_letter_by_letter(queues):
    with pytest.raises(RowError, match="put it in a list"):
        Model.load(queues).encode(np.array(["late parcel", "refund"])[0])


@pytest.mark.filterwarnings("ignore::dropneck.errors.DataWarning")
def test_a_masked_cell_is_missing(demos):
    model, row = Model.load(demos / "wine"), np.full((1, 13), 2.0)
    masked = model.encode(np.ma.array(row, mask=True))
    np.testing.assert_array_equal(masked, model.encode(np.full_like(row, np.nan)))
    assert (masked != model.encode(row)).all()
