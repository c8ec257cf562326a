"""The rules themselves, and the refusals that take three options or the data."""

import subprocess
import sys

import numpy as np
import pytest

from dropneck.errors import DropneckError, OptionError
from dropneck.train_options import TrainOptions
from dropneck_training import train
from dropneck_training.plan import make_plan, rules
from dropneck_training.progress import watching
from tests.samples import clusters, customers
from tests.texts import tickets


def test_no_rule_has_a_misspelled_term():
    facts = {value for name, value in vars(rules).items() if name.isupper() and isinstance(value, str)}
    groups = [value for rule in rules.RULES for value in vars(rule).values() if isinstance(value, tuple)]
    for term in {term for group in groups for term in group} - facts - {"`y`", "`extractor`", "`freeze`"}:
        option, _, value = term.removeprefix("--").replace("-", "_").partition(" ")
        assert option in TrainOptions.model_fields
        if value:
            assert getattr(TrainOptions.of({option: value}), option) == value


def test_a_refusal_waits_for_neither_torch_nor_the_data():
    script = "import sys, dropneck.cli\ntry: dropneck.cli.main()\nfinally: print('torch' in sys.modules)"
    options = ["train", "absent.npy", "--task", "similarity", "--labels", "absent.csv", "--out", "m"]
    done = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "False\n")
    assert "--labels is for a target, and --task similarity has none" in done.stderr


@pytest.mark.parametrize(
    ("options", "kind", "chooses_columns", "makes_code"),
    [
        ({}, rules.TABLE, True, False),
        ({}, rules.ARRAY, False, True),
        ({"beta": 0}, rules.TABLE, True, False),
        ({"require": "x0"}, rules.ARRAY, True, False),
        ({"keep": 2, "bytes": 1}, rules.TABLE, True, True),
        ({"require": "a", "bytes": 1, "encoder_kb": 1}, rules.TABLE, False, True),
    ],
)
def test_the_input_decides_only_where_no_option_does(options, kind, chooses_columns, makes_code):
    plan = make_plan(**options).knowing(kind)
    assert (plan.chooses_columns, plan.makes_code) == (chooses_columns, makes_code)


def test_beside_a_budget_the_tolerance_needs_a_verdict_to_bear_on(cli):
    customers(300)[["income", "plan", "active", "spend"]].to_csv("t.csv", index=False)
    command = "train", "t.csv", "--target", "spend", "--keep", 1, "--out", "m", "--tolerance", 0.99
    assert "no report is written" in cli(*command, "--no-report", code=2)
    assert "1 column was enough" in cli(*command)  # it loses most of the score
    with pytest.raises(OptionError, match="fixed bar"):
        make_plan(task="similarity", bytes=4, tolerance=0.1)
    assert make_plan(rules.SWEEP, task="similarity", bytes=4, tolerance=0.1).tolerance == 0.1


def test_a_sweep_that_selects_nothing_takes_no_resamples(cli):
    np.savez("v.npz", X=clusters(60)[0], y=clusters(60)[1])
    for budget in ("--bytes", "--beta"):
        printed = cli(
            "sweep", "v.npz", "--target", "y", budget, "1,2", "--resamples", 2, "--out", "s", code=2
        )
        assert "--resamples" in printed


def test_labels_that_are_typed_win_over_an_old_model_without_any(neighbours):
    plan = make_plan(like=neighbours, y=[0, 1])
    assert (plan.task, plan.bottleneck, plan.bytes) == (None, "drop", (4, 8))


def refusal(data, **options):
    """The message, once it is clear that nothing was embedded or fitted before it."""
    stages = []
    with watching(lambda stage, done: stages.append(stage)), pytest.raises(DropneckError) as error:
        train(data, **options)
    assert set(stages) <= {"Reading the data"}
    return str(error.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ignore": "spend"}, "--target and --ignore both name 'spend'"),
        (
            {"ignore": "plan", "cost": "plan=2"},
            "--cost names 'plan', which is no input: it is a column of --ignore",
        ),
        ({"group_by": "plan", "together": "plan,colour"}, "--together names 'plan'"),
        ({"weight": "noise", "kind": "noise=category"}, "no input: it is a column of --weight"),
        ({"task": "classify", "kind": "spend=number"}, "--task classify would do nothing, since --kind"),
        ({"group_by": ""}, "--group-by: "),
        ({"keep": 20}, "--keep is 20"),
        ({"max_cost": 0.5}, "no column fits"),
    ],
)
def test_a_table_refuses_an_option_that_would_do_nothing(options, cause):
    assert cause in refusal(customers(), target="spend", **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"kind": "x1=number"}, "an array holds only numbers"), ({"order_by": "y"}, "has no column 'y'")],
)
def test_an_array_refuses_an_option_that_would_do_nothing(options, cause):
    X, y = clusters(60)
    assert cause in refusal(X, y=y, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_recall": 0.5}, "--min-recall is for two classes"),
        ({"metric": "mae"}, "--metric mae does not suit"),
        ({"weight": "sign"}, "a weight is a number, 0 or more"),
        ({"order_by": "body"}, "--order-by needs numbers or dates"),
        ({"kind": "body=category"}, "a column of --text or --picture is embedded"),
        ({"test": "unlabelled.csv"}, "has no column 'queue'"),
    ],
)
def test_texts_are_refused_before_the_embedder_is_even_loaded(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tickets(20)[["number", "body"]].to_csv("unlabelled.csv", index=False)
    rows = tickets(60).assign(sign=-1)
    assert cause in refusal(rows, text="body", target="queue", embedder="/no/such/folder", **options)
