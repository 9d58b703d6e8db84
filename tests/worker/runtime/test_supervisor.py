from pathlib import Path

import pytest

from streamrcf.config.loader import load_settings
from streamrcf.worker.runtime.supervisor import build_child_settings


@pytest.mark.parametrize(("http_port", "expected_port"), [(9000, 9002), (0, 0), (None, None)])
def test_child_gets_its_own_port_directory_and_memory_share(http_port, expected_port):
    settings = load_settings(worker={"processes": 4, "memory": "8GB", "http_port": http_port})
    child = build_child_settings(settings, Path("data"), 2)
    assert child.data_dir == Path("data/process-2")
    assert (child.worker.processes, child.worker.memory, child.worker.http_port) == (1, 2 * 10**9, expected_port)
