from types import SimpleNamespace

import pytest

from streamrcf import operating_system
from streamrcf.errors import StreamrcfError


def test_windows_is_rejected_in_one_line(monkeypatch):
    operating_system.check_operating_system("run")
    monkeypatch.setattr(operating_system, "os", SimpleNamespace(name="nt"))
    monkeypatch.setattr(operating_system, "platform", SimpleNamespace(system=lambda: "Windows"))
    with pytest.raises(StreamrcfError, match=r"^streamrcf run needs Linux or macOS, not Windows; .*WSL.*$"):
        operating_system.check_operating_system("run")
