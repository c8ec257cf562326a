"""`evaluate --against` for models of sensor windows, which must both answer the same windows."""

import json

import pytest

from dropneck import Model
from dropneck.errors import DataError, OptionError
from dropneck.evaluation.comparison import compare
from tests.samples import movements

TABLE = movements(people=3, samples=150, seed=1)


def with_block(folder, **changes):
    model = Model.load(folder)
    model.inputs = model.inputs.changed(blocks=(model.inputs.window.changed(**changes),))
    return model


def test_a_model_equals_itself_where_the_label_changes_within_a_recording(cli, moves):
    TABLE.drop(columns=["take", "ms"]).to_csv("samples.csv", index=False)
    found = json.loads(cli("evaluate", moves, "samples.csv", "--against", moves, "--json"))
    assert found["against"]["differences"][0]["difference"] == 0


def test_an_old_model_with_another_step_answers_the_new_ones_windows(moves):
    new = Model.load(moves)
    old = with_block(moves, cutting=new.inputs.window.cutting.changed(step=8))
    assert compare(new, old, TABLE, None, None, False)[1].differences[0].difference == 0


def test_windows_that_cannot_be_paired_are_refused(moves):
    new = Model.load(moves)
    block = new.inputs.window
    with pytest.raises(OptionError, match="32 samples"):
        compare(new, with_block(moves, cutting=block.cutting.changed(length=16)), TABLE, None, None, False)
    reads_gx = with_block(moves, columns=(block.columns[0], block.columns[1].changed(name="gx")))
    with pytest.raises(DataError, match="missing reading"):
        compare(new, reads_gx, TABLE.assign(gx=TABLE.ay.where(TABLE.index != 3)), None, None, False)
