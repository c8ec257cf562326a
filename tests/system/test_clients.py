"""The Open Inference Protocol through Triton's and KServe's own clients, unmodified."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dropneck import Model
from tests.server.process import serving
from tests.server.rows import assert_close, list_rows, object_rows

KEY = "a-long-secret"
SCRIPT = Path(__file__).with_name("v2_client.py")
DATATYPES = {"number": "FP64", "boolean": "BOOL", "category": "BYTES", "date": "BYTES"}


@pytest.fixture(scope="module")
def models(demos, churn):
    return {"digits": demos / "digits", "churn": churn}


@pytest.fixture(scope="module")
def server(tmp_path_factory, models):
    folder = tmp_path_factory.mktemp("served")
    for name, model in models.items():
        (folder / name).symlink_to(model)
    with serving(folder, DROPNECK_API_KEY=KEY) as server:
        yield server


@pytest.mark.parametrize("client", ["triton", "kserve"])
@pytest.mark.parametrize("binary", [True, False])
def test_a_real_client_gets_codes_predictions_and_errors(clients_python, server, models, client, binary):
    digits, churn = Model.load(models["digits"]), Model.load(models["churn"])
    images, customers = np.float32(list_rows(digits, 300)), object_rows(churn, 5)
    packed = digits.encode(images, format="packed")
    columns = [
        (each.name, DATATYPES[each.kind], [row[each.name] for row in customers])
        for each in churn.manifest.inputs.kept
    ]
    requests = [
        {"model": "digits", "inputs": [("inputs", "FP32", images.tolist())]},
        {"model": "digits", "inputs": [("packed", "UINT8", packed.tolist())], "model_id": digits.model_id},
        {"model": "churn", "inputs": columns},
        {"model": "digits", "inputs": [("inputs", "FP32", [[1, 2]])]},
        {"model": "absent", "inputs": [("inputs", "FP32", [[1, 2]])]},
    ]
    order = {"client": client, "url": server.url, "key": KEY, "binary": binary, "requests": requests}
    output = subprocess.check_output([clients_python, SCRIPT], input=json.dumps(order), text=True)
    health, from_rows, from_codes, table, too_narrow, absent = json.loads(output.splitlines()[-1])

    assert health == [True, True, True]
    assert_close(from_rows["codes"], digits.encode(images))
    assert from_rows["packed"] == packed.tolist()
    assert (
        from_rows["predictions"] == from_codes["predictions"] == digits.predict(images).predictions.tolist()
    )
    assert_close(from_codes["probabilities"], digits.decode(packed).probabilities)
    assert table["predictions"] == churn.predict(customers).predictions.tolist()
    assert "expected all 64 input columns" in too_narrow
    assert "no model is called 'absent'" in absent
