import pytest
import tenacity

from streamrcf import http_retry
from tests.support.receivers import MockReceiver


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(http_retry, "_BACKOFF", tenacity.wait_fixed(0.01))
    with MockReceiver() as server:
        yield server
