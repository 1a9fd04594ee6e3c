import tomllib

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from poolserve.app.settings import Settings
from tests.support.server import ROOT

RESOURCES = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())}
POD = RESOURCES["Deployment"]["spec"]["template"]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DEFAULTS = {name: field.default for name, field in Settings.model_fields.items()}


@pytest.mark.parametrize("version", ["1.30", kubernetes_validate.utils.latest_version()])
@pytest.mark.parametrize("kind", ["Deployment", "Service", "HorizontalPodAutoscaler", "PodDisruptionBudget"])
def test_manifests_follow_the_kubernetes_schema(kind, version):
    kubernetes_validate.validate(RESOURCES[kind], version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(RESOURCES[kind] | {"spec": RESOURCES[kind]["spec"] | {"typo": 1}}, version, True)


def test_selectors_find_the_pods():
    selectors = [RESOURCES[kind]["spec"]["selector"]["matchLabels"] for kind in ("Deployment", "PodDisruptionBudget")]
    assert [*selectors, RESOURCES["Service"]["spec"]["selector"]] == [POD["metadata"]["labels"]] * 3


def test_grace_periods_outlast_the_servers_shutdown():
    shutdown = DEFAULTS["drain_seconds"] + DEFAULTS["shutdown_seconds"]
    pause = POD["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["spec"]["terminationGracePeriodSeconds"] > pause + shutdown
    assert int(SERVICES["poolserve"]["stop_grace_period"].removesuffix("s")) > shutdown


def test_compose_publishes_only_on_loopback():
    assert SERVICES["poolserve"]["ports"] == ["127.0.0.1:8000:8000"]
    assert all(port.startswith("127.0.0.1:") for service in SERVICES.values() for port in service.get("ports", []))


def test_the_proxy_admits_what_the_service_does():
    assert f"client_max_body_size {DEFAULTS['max_body_bytes'] >> 20}m;" in (ROOT / "deploy/nginx.conf").read_text()


def test_the_images_pins_satisfy_the_project():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [line for file in ROOT.glob("deploy/requirements*.txt") for line in file.read_text().splitlines()]
    pins = {
        canonicalize_name(name): version for name, version in (line.split("==") for line in lines if line[0] != "#")
    }
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier, needed
