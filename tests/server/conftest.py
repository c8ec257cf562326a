import pytest

from dropneck import Model
from tests.server.process import serving


@pytest.fixture(scope="session")
def zoo(tmp_path_factory, demos, churn, spend, both, neighbours, headless, pixels):
    """One folder with a model of every kind."""
    folder = tmp_path_factory.mktemp("zoo")
    for model in (demos / "wine", demos / "digits", churn, spend, both, neighbours, headless, pixels):
        (folder / model.name).symlink_to(model)
    return folder


@pytest.fixture(scope="session")
def models(zoo):
    return {folder.name: Model.load(folder) for folder in zoo.iterdir()}


@pytest.fixture(scope="session")
def server(zoo):
    """With default options, for tests that leave it as they found it."""
    with serving(zoo) as server:
        yield server
        assert "Traceback" not in server.log.read_text()
