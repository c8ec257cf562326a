import json
import re
from pathlib import Path
from typing import get_args

import pytest

from dropneck import Model
from dropneck.errors import TrainingWarning
from dropneck.model.findings import FindingCode
from dropneck.model.manifest import Training
from dropneck_training import train
from tests.samples import customers

ROOT = Path(__file__).parents[2]


def test_the_docs_list_exactly_the_codes():
    tables = (ROOT / "docs/findings.md").read_text().partition("## Warnings")[2]
    assert sorted(re.findall(r"^\| `(\w+)` \|", tables, re.MULTILINE)) == sorted(get_args(FindingCode))


def test_a_finding_names_its_columns_and_target_and_warnings_come_first():
    table = customers(200)[["income", "churn"]].assign(same=1, refund=lambda rows: rows.churn == "Yes")
    with pytest.warns(TrainingWarning, match="'refund' alone gives the target away"):
        model = train(table, target="churn", keep=1)
    assert [(each.code, each.is_warning, each.columns, each.target) for each in model.info.findings] == [
        ("leak", True, ("refund",), "churn"),
        ("columns_left_out", False, ("same",), None),
    ]


def test_the_notes_of_an_older_format_become_uncoded_findings():
    stored = []
    for path in ROOT.glob("tests/model/format_[12]/*/manifest.json"):
        stored += (notes := json.loads(path.read_text())["training"]["notes"])
        found = Model.load(path.parent).info.findings
        assert [(each.code, each.message) for each in found] == [("uncoded", note) for note in notes]
    assert stored


def test_a_finding_from_a_later_release_can_be_read():
    later = {"code": "not_invented_yet", "message": "Something new.", "rows": 3}
    assert Training.model_validate({"findings": [later]}).findings[0].code == "not_invented_yet"
