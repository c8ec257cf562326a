"""Generated requests find no 5xx, and no reply that the OpenAPI document does not describe."""

import subprocess
import sys
from pathlib import Path

import pytest

from dropneck import Model
from tests.server.process import DEMOS, serving

KEY = "a-long-secret"
REFUSALS = "[checks.negative_data_rejection]\nexpected-statuses = [400, 401, 404, 405, 409, 413, 422]\n"


@pytest.mark.parametrize("name", ["wine", "digits"])
def test_the_server_keeps_to_its_openapi_document(name, tmp_path):
    """With one model and its real name and version, requests get past the lookup and into the parsers."""
    model = Model.load(DEMOS / name)
    settings = f'[parameters]\n"path.name" = "{name}"\n"path.version" = "{model.model_id}"\n'
    (tmp_path / "schemathesis.toml").write_text(settings + REFUSALS)
    with serving(DEMOS / name, DROPNECK_API_KEY=KEY) as server:
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {KEY}", "--seed", "0", "--max-examples", "60"),
            # Whether a row fits depends on the model, which the document may not describe: it needs no key.
            *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "Traceback" not in server.log.read_text()
