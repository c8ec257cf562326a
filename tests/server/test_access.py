import json

import pytest

from tests.server.process import DEMOS, failure_of, serving

KEY = "a-long-secret"
OPEN = ["/", "/docs", "/openapi.json", "/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"]
CLOSED = [
    "/models",
    "/models/private",
    "/models/private/report",
    "/metrics",
    "/v2/models/private",
    "/nowhere",
]


@pytest.fixture(scope="module")
def locked(tmp_path_factory, zoo):
    folder = tmp_path_factory.mktemp("locked")
    (folder / "private").symlink_to(zoo / "churn")
    with serving(folder, DROPNECK_API_KEY=KEY) as server:
        yield server


@pytest.mark.parametrize("path", CLOSED)
@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer wrong", f"Basic {KEY}", KEY, f"Bearer {KEY}x"]
)
def test_without_the_key_the_answer_is_401(locked, path, authorization):
    reply = locked.get(path, headers={"authorization": authorization})
    assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("path", ["/encode", "/predict", "/v2/models/private/infer", "/static/../encode"])
def test_inference_needs_the_key(locked, path):
    assert locked.post(path, {}).status_code == 401


def test_the_key_opens_everything_under_any_domain(locked):
    headers = {"authorization": f"bearer {KEY}", "host": "models.example.com"}
    example = locked.get("/models/private", headers=headers).json()["example"]
    assert locked.post("/predict", example, headers=headers).status_code == 200
    assert KEY not in locked.log.read_text()


@pytest.mark.parametrize("path", OPEN)
def test_open_routes_need_no_key_and_hold_no_models_data(locked, models, path):
    reply = locked.get(path)
    assert reply.status_code == 200
    assert models["churn"].model_id not in reply.text
    assert '"private"' not in reply.text


def test_the_openapi_document_says_which_routes_need_the_key(locked):
    paths = locked.get("/openapi.json").json()["paths"]
    assert {path for path, item in paths.items() if "security" not in json.dumps(item)} == {*OPEN[3:]}


def test_it_refuses_to_listen_beyond_loopback_without_a_key():
    assert "--allow-anonymous" in failure_of("--host", "0.0.0.0")


@pytest.mark.parametrize(
    "host", ["evil.example", "evil.example:8000", "localhost.evil.example", "127.0.0.1.nip.io"]
)
def test_a_page_that_rebinds_its_domain_to_loopback_is_refused(server, host):
    assert server.get("/models", headers={"host": host}).status_code == 403
    assert server.post("/encode", {}, headers={"host": host}).json()["error"]["code"] == "forbidden_host"


@pytest.mark.parametrize(
    "host", ["localhost:8000", "LOCALHOST", "127.0.0.1", "[::1]:8000", "upstream", "a.localhost"]
)
def test_addresses_and_local_names_are_answered(server, host):
    assert server.get("/models", headers={"host": host}).status_code == 200


def test_other_origins_may_not_read_replies(server):
    reply = server.get("/models", headers={"origin": "https://evil.example"})
    assert "access-control-allow-origin" not in reply.headers


def test_allowed_hosts_hold_for_an_anonymous_server_too():
    with serving(DEMOS, "--allow-anonymous", DROPNECK_ALLOWED_HOSTS="a.example, B.example") as server:
        statuses = [server.get("/models", headers={"host": f"{name}.example"}).status_code for name in "abc"]
    assert statuses == [200, 200, 403]
