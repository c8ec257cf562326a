"""The compose file and the Kubernetes manifests, checked by their own tools and schemas."""

import shutil
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "service" / "deploy"
KUBERNETES_VERSIONS = ["1.30", "1.37"]


def built(overlay, deploy=DEPLOY):
    documents = yaml.safe_load_all(subprocess.check_output(["kustomize", "build", deploy / overlay]))
    return {document["kind"]: document for document in documents}


def test_compose_starts_only_the_cpu_server_without_a_profile(services):
    assert [name for name, service in services.items() if "profiles" not in service] == ["dropneck"]


def test_compose_publishes_ports_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }


def test_compose_builds_targets_that_the_dockerfile_has(services):
    dockerfile = (ROOT / "service" / "Dockerfile").read_text()
    for name in ("dropneck", "gpu", "train"):
        assert f" AS {services[name]['build']['target']}\n" in dockerfile


@pytest.mark.parametrize("version", KUBERNETES_VERSIONS)
@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_manifests_fit_the_kubernetes_schemas(overlay, version):
    resources = built(overlay)
    assert set(resources) == {"Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
    for resource in resources.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_the_schemas_catch_a_misspelt_field():
    deployment = built("base")["Deployment"]
    deployment["spec"]["template"]["spec"]["containers"][0]["readynessProbe"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="readynessProbe"):
        kubernetes_validate.validate(deployment, KUBERNETES_VERSIONS[-1], strict=True)


def test_the_service_and_the_budget_select_the_pods():
    resources = built("base")
    labels = resources["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert resources["Service"]["spec"]["selector"] == labels
    assert resources["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels


def test_the_gpu_overlay_adds_a_gpu_and_keeps_the_key():
    (container,) = built("gpu")["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "dropneck-gpu"
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "DROPNECK_API_KEY" in [variable["name"] for variable in container["env"]]


def test_the_gpu_overlay_keeps_its_own_image_and_device_when_the_base_has_another(tmp_path):
    def container_after_setting(overlay, image):
        subprocess.run(["kustomize", "edit", "set", "image", image], cwd=tmp_path / overlay, check=True)
        return built("gpu", tmp_path)["Deployment"]["spec"]["template"]["spec"]["containers"][0]

    shutil.copytree(DEPLOY, tmp_path, dirs_exist_ok=True)
    assert container_after_setting("base", "dropneck=team/dropneck:1")["image"] == "dropneck-gpu"
    container = container_after_setting("gpu", "dropneck=team/dropneck-gpu:1")
    assert container["image"] == "team/dropneck-gpu:1"
    assert {"name": "DROPNECK_DEVICE", "value": "cuda"} in container["env"]


def test_the_kserve_predictor_can_scale_and_is_a_valid_pod():
    predictor = yaml.safe_load((DEPLOY / "kserve.yaml").read_text())["spec"]["predictor"]
    assert predictor.pop("minReplicas") < predictor.pop("maxReplicas")  # the rest is a pod's spec
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "dropneck"}, "spec": predictor}
    assert kubernetes_validate.validate(pod, KUBERNETES_VERSIONS[-1], strict=True)
