"""The command line, and small models that are really trained. Each is given as its folder's path."""

import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run in two processes on two cores, where threads of their own would only fight.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in an empty folder, checks its exit code, and gives what it printed."""
    from dropneck.cli import main, terminal

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    for console in (terminal.out, terminal.err):  # each took its width when it was imported
        monkeypatch.setattr(console, "_width", 200)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["dropneck", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code == code, out + err
        return out if out and "--json" in arguments else out + err

    return run


@pytest.fixture(scope="session")
def demos():
    """Holds `wine` (select, table) and `digits` (compress, array, 2, 4 and 8 bytes)."""
    return Path(__file__).parents[1] / "models"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(name, data, **options)` trains a model and saves it, without a report."""

    def make(name, *data, **options):
        from dropneck_training import save, train

        folder = tmp_path_factory.mktemp("models") / name
        save(train(*data, **options), folder)
        return folder

    return make


@pytest.fixture(scope="session")
def churn(trained):
    """Keeps `income` (with gaps), `plan` (a category), `active` and `joined` (a date), and classifies."""
    from tests.samples import customers

    return trained("churn", customers().drop(columns="spend"), target="churn", keep=4)


@pytest.fixture(scope="session")
def spend(trained):
    """Compress a mixed table to 2 bytes, and regress."""
    from tests.samples import customers

    return trained("spend", customers().drop(columns="churn"), target="spend", bytes=2)


@pytest.fixture(scope="session")
def both(trained):
    """One set of columns for `churn` and `spend`, each of which lacks a third of its labels."""
    from tests.samples import customers

    table = customers(600)
    table.loc[table.index % 3 == 0, "churn"], table.loc[table.index % 3 == 1, "spend"] = None, None
    return trained("both", table, target=["churn", "spend"], keep=4)


@pytest.fixture(scope="session")
def neighbours(trained):
    """Codebooks for an array of 24 columns, scored at 4 and 8 bytes."""
    from tests.samples import clusters

    return trained("neighbours", clusters()[0], task="similarity", bytes=(4, 8))


@pytest.fixture(scope="session")
def embedder(tmp_path_factory):
    """The folder of a tiny sentence-transformers model."""
    from tests.texts import write_embedder

    return write_embedder(tmp_path_factory.mktemp("embedders") / "tiny")


@pytest.fixture(scope="session")
def queues(trained, embedder):
    """Text to 1 or 2 bytes, from which it classifies, and abstains."""
    from tests.texts import tickets

    return trained(
        "queues", tickets(), text="body", target="queue", embedder=str(embedder), bytes=(1, 2), abstain=0.1
    )


@pytest.fixture(scope="session")
def vision(tmp_path_factory):
    """The folder of a tiny vision transformer."""
    from tests.pictures import write_vision

    return write_vision(tmp_path_factory.mktemp("embedders") / "tiny-vision")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A folder of pictures for each of `grass`, `sand` and `sea`."""
    from tests.pictures import write_scenes

    write_scenes(folder := tmp_path_factory.mktemp("scenes"))
    return folder


@pytest.fixture(scope="session")
def landscapes(trained, scenes, vision):
    """Pictures to 2 bytes, from which it classifies."""
    return trained("landscapes", scenes, embedder=vision, bytes=2)


@pytest.fixture(scope="session")
def moves(trained):
    """Windows of 32 samples from two of four channels, to 1 or 2 bytes, from which it classifies."""
    from tests.samples import movements

    table = {"target": "move", "series": "take", "group_by": "person", "ignore": "pace"}
    return trained("moves", movements(), window=32, step=16, bytes=(1, 2), encoder_kb=1, keep=2, **table)


@pytest.fixture(scope="session")
def headless():
    """A scalar code for similarity, which has no head."""
    return Path(__file__).parent / "model/format_1/similarity"


@pytest.fixture(scope="session")
def pixels(trained):
    """Select 12 pixels of 8 × 8 pictures, whose rows may be sent nested."""
    from tests.samples import bars

    return trained("pixels", *bars(), keep=12)


@pytest.fixture(scope="session")
def mixed_folder(queues, tmp_path_factory):
    """Two blocks, with random weights: the columns `size` and `plan`, and the text `body`."""
    from dropneck import Model
    from dropneck.model.columns import CategoryColumn, NumberColumn
    from dropneck.model.inputs import ColumnsBlock, Inputs
    from dropneck_training.embedders.frozen import FrozenText
    from tests.server.handmade import write_classifier

    text, folder = Model.load(queues), tmp_path_factory.mktemp("models") / "mixed"
    size = NumberColumn(name="size", low=0, high=10, typical=5, has_gaps=True)
    columns = ColumnsBlock(columns=(size, CategoryColumn(name="plan", categories=("basic", "pro"))))
    inputs = Inputs(blocks=(columns, *text.inputs.blocks), columns=("id", "size", "body", "plan"))
    record = text.inputs.text_embedder
    embedder = FrozenText("body", record, {name: text.files[name] for name in record.files})
    write_classifier(folder, inputs, embedder=embedder)
    return folder
