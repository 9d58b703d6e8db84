"""The Helm chart under docker/helm, rendered by Helm itself."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from streamrcf.config.loader import load_settings
from tests.deployment.command_lines import parse_arguments
from tests.support.programs import find_program

ROOT = Path(__file__).parents[2]
CHART_DIRECTORY = ROOT / "docker" / "helm"
RULES = '[[rules]]\nmatch = "db.{{ .Values }}*"\ndirection = "up"\n'


def render_chart(**values):
    """Return the chart's objects by kind and name."""
    command = [find_program("helm"), "template", "streamrcf", CHART_DIRECTORY, "--values", "-"]
    documents = yaml.safe_load_all(subprocess.check_output(command, input=json.dumps(values), text=True))
    return {(document["kind"], document["metadata"]["name"]): document for document in filter(None, documents)}


def get_pod_templates(objects):
    return {
        name: entry["spec"]["template"] for (_, name), entry in objects.items() if "template" in entry.get("spec", {})
    }


def get_container(objects, name):
    (container,) = get_pod_templates(objects)[name]["spec"]["containers"]
    return container


def load_container_settings(objects, name, tmp_path, monkeypatch):
    for variable in get_container(objects, name).get("env", ()):
        monkeypatch.setenv(variable["name"], variable["value"])
    (tmp_path / "streamrcf.toml").write_text(objects["ConfigMap", "streamrcf"]["data"]["streamrcf.toml"])
    return load_settings(tmp_path / "streamrcf.toml")


@pytest.fixture(scope="module")
def default_objects():
    return render_chart()


def test_helm_lint_passes():
    subprocess.run([find_program("helm"), "lint", "--strict", CHART_DIRECTORY], check=True)


def test_image_tag_is_the_project_version(default_objects):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert get_container(default_objects, "streamrcf-worker")["image"] == f"streamrcf:{version}"


@pytest.mark.parametrize(
    ("component", "command"), [("worker", "run"), ("notify", "notify"), ("dashboard", "dashboard")]
)
def test_command_parses_and_reads_the_mounted_settings(default_objects, component, command):
    container = get_container(default_objects, f"streamrcf-{component}")
    mount_paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert container["args"][0] == command
    assert parse_arguments(container["args"])["config"] == Path(mount_paths["settings"], "streamrcf.toml")


def test_worker_listens_on_its_probe_port(default_objects, tmp_path, monkeypatch):
    worker = load_container_settings(default_objects, "streamrcf-worker", tmp_path, monkeypatch).worker
    (port,) = get_container(default_objects, "streamrcf-worker")["ports"]
    assert (worker.http_host, worker.http_port) == ("0.0.0.0", port["containerPort"])


def test_dashboard_is_not_exposed_by_default(default_objects, tmp_path, monkeypatch):
    settings = load_container_settings(default_objects, "streamrcf-dashboard", tmp_path, monkeypatch)
    assert settings.dashboard.host == "127.0.0.1"
    assert ("Service", "streamrcf-dashboard") not in default_objects


def test_dashboard_service_reaches_its_port(tmp_path, monkeypatch):
    objects = render_chart(dashboard={"service": True})
    dashboard = load_container_settings(objects, "streamrcf-dashboard", tmp_path, monkeypatch).dashboard
    (port,) = objects["Service", "streamrcf-dashboard"]["spec"]["ports"]
    assert (dashboard.host, dashboard.port) == ("0.0.0.0", port["port"])


def test_rules_reach_the_settings_as_text_and_restart_no_pod(default_objects, tmp_path, monkeypatch):
    objects = render_chart(rules=RULES)
    (rule,) = load_container_settings(objects, "streamrcf-worker", tmp_path, monkeypatch).rules
    assert rule.match == "db.{{ .Values }}*"
    assert get_pod_templates(objects) == get_pod_templates(default_objects)


def test_changed_settings_restart_every_pod(default_objects):
    templates = get_pod_templates(render_chart(settings='topic = "other"'))
    assert all(templates[name] != template for name, template in get_pod_templates(default_objects).items())


def test_every_mount_has_a_volume():
    objects = render_chart(filesSecret="certificates", notify={"enabled": False})
    assert get_pod_templates(objects).keys() == {"streamrcf-worker", "streamrcf-dashboard"}
    for name, template in get_pod_templates(objects).items():
        mount_names = {mount["name"] for mount in get_container(objects, name)["volumeMounts"]} - {"data"}
        assert (
            mount_names == {volume["name"] for volume in template["spec"]["volumes"]} == {"settings", "tmp", "secrets"}
        )
