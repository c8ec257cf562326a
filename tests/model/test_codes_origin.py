"""`decode` refuses another model's codes wherever it can know their origin."""

import base64
import pickle

import numpy as np
import pandas as pd
import pytest

from dropneck import Model
from dropneck.errors import WrongModelError
from tests.samples import bars

IMAGES = bars(6)[0].reshape(6, -1) // 16


@pytest.fixture(scope="module")
def twins(demos, trained):
    """Two models whose packed codes have one size."""
    return Model.load(demos / "digits"), Model.load(
        trained("twin", IMAGES.repeat(4, 0) + np.eye(24, 64), np.arange(24) % 2, bytes=8)
    )


@pytest.mark.parametrize(
    "handle",
    [
        lambda codes: codes,
        lambda codes: codes[[4, 1]].copy(),
        list,
        lambda codes: np.concatenate([codes[:2], codes[4:]]),
        lambda codes: pickle.loads(pickle.dumps(codes)),
    ],
)
def test_what_encode_returned_keeps_its_origin(twins, handle):
    own, other = twins
    codes = handle(own.encode(IMAGES, format="packed"))
    assert len(own.decode(codes).predictions) == len(codes)
    with pytest.raises(WrongModelError, match=own.model_id):
        other.decode(codes)


def test_a_mixture_of_two_models_codes_suits_neither(twins):
    mixed = np.vstack([model.encode(IMAGES, format="packed") for model in twins])
    for model in twins:
        with pytest.raises(WrongModelError):
            model.decode(mixed)


def test_stored_codes_are_checked_by_the_id_that_was_stored_with_them(twins):
    own, other = twins
    stored = [row.tobytes() for row in own.encode(IMAGES, format="packed")]
    assert len(own.decode(stored, model_id=own.model_id).predictions) == 6
    with pytest.raises(WrongModelError):
        other.decode(stored, model_id=own.model_id)


def test_arithmetic_on_codes_gives_plain_numpy(twins):
    codes = twins[0].encode(IMAGES)
    assert (type(codes @ codes.T), type(codes.mean()), type(codes.sum(axis=0))) == (
        np.ndarray,
        np.float32,
        np.ndarray,
    )


@pytest.mark.parametrize("form", ["reply", "codes.npy", "codes.csv", "frame"])
def test_a_reply_or_a_file_of_codes_is_taken_whole_and_checked(twins, demos, cli, form):
    own, other = twins
    np.save("rows.npy", IMAGES)
    if form == "reply":
        packed = own.encode(IMAGES, format="packed")
        codes = {"model_id": own.model_id, "codes": [base64.b64encode(row).decode() for row in packed]}
    else:
        codes = "codes.parquet" if form == "frame" else form
        cli("encode", demos / "digits", "rows.npy", "--out", codes)
        codes = pd.read_parquet(codes) if form == "frame" else codes
    np.testing.assert_array_equal(own.decode(codes).probabilities, own.predict(IMAGES).probabilities)
    with pytest.raises(WrongModelError, match=own.model_id):
        other.decode(codes)


def test_codes_that_an_earlier_release_pickled_still_load():
    stored = (
        b"cdropneck.api\n_tagged\n(" + pickle.dumps(np.eye(2), protocol=0)[:-1] + b"V0123456789abcdef\ntR."
    )
    codes = pickle.loads(stored)
    assert codes.model_id == "0123456789abcdef"
    assert codes.tolist() == [[1, 0], [0, 1]]
