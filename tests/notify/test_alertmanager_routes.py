import subprocess
from pathlib import Path

import pytest

from tests.support.programs import find_program

CONFIG_PATH = Path(__file__).parents[2] / "configs" / "alertmanager.yaml"


@pytest.mark.parametrize(("labels", "expected"), [(["page=a1"], "pager"), (["incident=a1", "page=cart"], "chat")])
def test_example_routes_a_low_page_to_the_pager_and_a_low_alert_to_chat(labels, expected):
    command = [find_program("amtool"), "config", "routes", "test", f"--config.file={CONFIG_PATH}"]
    output = subprocess.check_output([*command, "alertname=StreamrcfAnomaly", "severity=info", *labels], text=True)
    assert output.strip() == expected
