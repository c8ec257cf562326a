"""Data to evaluate a trained model on."""

import numpy as np
import pytest

from dropneck import Model
from dropneck.errors import DataError
from dropneck.model.rows import to_tensor
from dropneck_training.data import load_labelled
from tests.samples import customers


def joined(chunks):
    return [np.concatenate(each) for each in zip(*chunks, strict=True)]


def test_rows_and_labels_stay_in_step_across_chunks(churn, tmp_path):
    model, table = Model.load(churn), customers(5_000)
    table.loc[[1, 4_200, 4_999], "churn"] = [None, "Maybe", " YES"]
    table.to_csv(tmp_path / "t.csv", index=False)
    tensor, y = joined(load_labelled(model, tmp_path / "t.csv", None))
    table = table.drop(index=1)
    assert y.tolist() == [{"No": 0, "Maybe": -1}.get(label, 1) for label in table.churn]
    cells = {name: table[name].to_numpy() for name in model.kept_columns}
    np.testing.assert_array_equal(tensor, to_tensor(model.manifest.inputs, cells))


@pytest.mark.parametrize("count", [9, 11])
def test_labels_in_a_file_of_their_own_must_match_the_rows(demos, tmp_path, count):
    np.save(tmp_path / "y.npy", np.arange(count))
    with pytest.raises(DataError, match=f"10 rows, and there are {count} labels"):
        joined(load_labelled(Model.load(demos / "digits"), np.zeros((10, 64)), tmp_path / "y.npy"))
