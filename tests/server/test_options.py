import pytest

from dropneck.cores import usable_cores
from dropneck.errors import OptionError
from dropneck.http.options import ServeOptions


def test_the_default_is_loopback_on_port_8000():
    options = ServeOptions.parse({})
    assert (options.host, options.port, options.api_key) == ("127.0.0.1", 8000, None)


def test_a_typed_option_beats_its_variable(monkeypatch):
    monkeypatch.setenv("DROPNECK_HTTP_PORT", "9001")
    monkeypatch.setenv("DROPNECK_MAX_ROWS", "7")
    assert (ServeOptions.parse({}).port, ServeOptions.parse({}).max_rows) == (9001, 7)
    assert ServeOptions.parse({"port": "9002"}).port == 9002


def test_the_port_variable_that_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("DROPNECK_PORT", "tcp://10.0.0.1:8000")
    monkeypatch.setenv("PORT", "1234")
    assert ServeOptions.parse({}).port == 8000


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "example.com", ""])
@pytest.mark.parametrize("key", ["", " \n"])
def test_listening_beyond_loopback_needs_a_key_or_consent(host, key, monkeypatch):
    monkeypatch.setenv("DROPNECK_API_KEY", key)
    with pytest.raises(OptionError, match="DROPNECK_API_KEY"):
        ServeOptions.parse({"host": host})
    assert ServeOptions.parse({"host": host, "allow_anonymous": True}).api_key is None
    monkeypatch.setenv("DROPNECK_API_KEY", "12345\n")
    assert ServeOptions.parse({"host": host}).api_key.get_secret_value() == "12345"


@pytest.mark.parametrize(
    ("given", "named"),
    [({"port": "x"}, "--port"), ({"workers": "0"}, "--workers"), ({"max_rows": "-1"}, "DROPNECK_MAX_ROWS")],
)
def test_a_bad_option_is_named(given, named):
    with pytest.raises(OptionError, match=named):
        ServeOptions.parse(given)


@pytest.mark.parametrize(
    ("given", "cores", "expected"),
    [
        ({}, 4, (1, 4)),
        ({}, 96, (1, 8)),
        ({"workers": "auto"}, 6, (6, 1)),
        ({"workers": "2"}, 6, (2, 3)),
        ({"workers": "8"}, 2, (8, 1)),
        ({"threads": "16"}, 2, (1, 16)),
    ],
)
def test_workers_and_threads_share_the_cores(given, cores, expected):
    assert ServeOptions.parse(given).share_out(cores) == expected


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {}, 32),
        ("0::/", {"cpu.max": "max 100000"}, 32),
        ("0::/", {"cpu.max": "250000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 32),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/a", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 32),
    ],
)
def test_cores_are_the_least_of_affinity_and_quota(groups, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(32)), raising=False)
    files = {"cpu,cpuacct/cpu.cfs_period_us": "100000", **files}
    contents = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == expected
