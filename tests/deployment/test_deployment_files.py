"""The files under docker/, and the Prometheus, Alertmanager and Grafana files under configs/."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from streamrcf.kafka.topics import TopicNames
from tests.deployment.command_lines import parse_arguments
from tests.support.programs import find_program

DOCKER_DIRECTORY = Path(__file__).parents[2] / "docker"
CONFIGS_DIRECTORY = Path(__file__).parents[2] / "configs"
COMPOSE_SERVICES = yaml.safe_load((DOCKER_DIRECTORY / "compose.yaml").read_text())["services"]
GRAFANA_DASHBOARD = json.loads((CONFIGS_DIRECTORY / "grafana-dashboard.json").read_text())


def run_command(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


def read_grafana_mount(container_path):
    """Return the text of the file that compose.yaml mounts at `container_path` in the Grafana container."""
    volumes = (volume.split(":") for volume in COMPOSE_SERVICES["grafana"]["volumes"])
    (host_path,) = (source for source, target, _ in volumes if target == container_path)
    return (DOCKER_DIRECTORY / host_path).read_text()


@pytest.fixture
def grafana_data_source():
    provisioning = yaml.safe_load(read_grafana_mount("/etc/grafana/provisioning/datasources/streamrcf.yaml"))
    (data_source,) = provisioning["datasources"]
    return data_source


def test_dockerfile_script_precompiles_the_worker_kernels():
    (script,) = re.findall(r'python -I -c \\\n\s*"(.*)"', (DOCKER_DIRECTORY / "Dockerfile").read_text())
    # The image has neither scikit-learn nor SciPy. A None entry in sys.modules makes an import fail.
    hide_packages = "import sys; sys.modules.update(sklearn=None, scipy=None)"
    check_compiled = (
        "from streamrcf.detect.precompile import get_small_kernel_signatures; "
        "print(all(kernel.signatures for kernel in get_small_kernel_signatures()))"
    )
    assert run_command(sys.executable, "-c", f"{hide_packages}; {script}; {check_compiled}") == "True"


def test_entrypoint_makes_kernels_independent_of_the_cpu_model():
    script = "from numba.core.registry import cpu_target; print(*cpu_target.target_context.codegen().magic_tuple()[1:])"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CPU")}
    cpu_name = run_command("sh", DOCKER_DIRECTORY / "entrypoint.sh", sys.executable, "-c", script, env=environment)
    assert cpu_name in ("x86-64-v3", "generic")


def test_compose_commands_parse_and_worker_reads_the_created_topic():
    built_services = {name: service for name, service in COMPOSE_SERVICES.items() if "build" in service}
    parameters = {name: parse_arguments(shlex.split(service["command"])) for name, service in built_services.items()}
    assert parameters.keys() == {"traffic", "worker", "dashboard"}
    assert COMPOSE_SERVICES["input-topic"]["command"].endswith(f"--topic {parameters['worker']['topic']}")


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in COMPOSE_SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_provisions_the_grafana_dashboard():
    provisioning = yaml.safe_load(read_grafana_mount("/etc/grafana/provisioning/dashboards/streamrcf.yaml"))
    (provider,) = provisioning["providers"]
    assert json.loads(read_grafana_mount(f"{provider['options']['path']}/streamrcf.json")) == GRAFANA_DASHBOARD


def test_grafana_data_source_is_installed_and_uses_the_compose_broker(grafana_data_source):
    advertised_listeners = COMPOSE_SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"//{grafana_data_source['jsonData']['bootstrapServers']}" in advertised_listeners
    installed_plugin = COMPOSE_SERVICES["grafana"]["environment"]["GF_PLUGINS_PREINSTALL_SYNC"]
    assert installed_plugin.startswith(f"{grafana_data_source['type']}@")


def test_grafana_panels_read_the_alert_or_page_topic(grafana_data_source):
    topic_names = TopicNames("${app_id}")
    for panel in GRAFANA_DASHBOARD["panels"]:
        assert panel["datasource"]["type"] == grafana_data_source["type"]
        assert panel["targets"][0]["topicName"] in (topic_names.alerts, topic_names.pages)


def test_prometheus_rules_fire_only_for_unhealthy_workers():
    test_path = Path(__file__).with_name("prometheus-rules.test.yaml")
    assert "SUCCESS" in run_command(find_program("promtool"), "test", "rules", test_path)


@pytest.mark.parametrize(("severity", "expected_receiver"), [("critical", "pager"), ("warning", "chat")])
def test_alertmanager_routes_by_severity(severity, expected_receiver):
    config_option = f"--config.file={CONFIGS_DIRECTORY / 'alertmanager.yaml'}"
    command = [find_program("amtool"), "config", "routes", "test", config_option]
    assert run_command(*command, "alertname=StreamrcfAnomaly", f"severity={severity}") == expected_receiver
