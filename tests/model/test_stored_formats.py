"""Folders and codes as released versions wrote them. They are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pytest

from dropneck import Model


@pytest.mark.parametrize(("name", "format"), [("table", "float"), ("nested", "packed")])
def test_format_1_opens_and_its_codes_keep_their_meaning(name, format):
    folder = Path(__file__).parent / "format_1" / name
    model, stored = Model.load(folder), json.loads(folder.with_suffix(".json").read_text())
    codes = np.array(stored["codes"], np.uint8 if format == "packed" else np.float32)
    assert model.model_id == stored["model_id"]
    np.testing.assert_allclose(model.encode(stored["rows"], format=format), codes, atol=1e-5)
    np.testing.assert_allclose(model.decode(codes).predictions, stored["predictions"], rtol=1e-5)
