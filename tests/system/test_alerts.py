import re
import subprocess
from pathlib import Path

from tests.server.process import DEMOS, serving

HERE = Path(__file__).parent
PROMETHEUS = HERE.parents[1] / "service" / "deploy" / "prometheus"


def test_promtool_accepts_the_configuration_and_its_rules():
    assert subprocess.run(["promtool", "check", "config", PROMETHEUS / "prometheus.yml"]).returncode == 0


def test_each_alert_fires_when_it_should_and_not_otherwise():
    assert subprocess.run(["promtool", "test", "rules", HERE / "alert_cases.yml"]).returncode == 0


def test_the_alerts_read_metrics_that_the_server_has():
    read = set(re.findall(r"dropneck_\w+", (PROMETHEUS / "alerts.yml").read_text()))
    with serving() as server:
        server.post("/predict", (DEMOS / "wine" / "example.json").read_bytes())
        exposed = set(re.findall(r"^dropneck_\w+", server.get("/metrics").text, re.MULTILINE))
    assert read
    assert read <= exposed
