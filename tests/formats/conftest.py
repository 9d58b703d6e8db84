import pytest

from tests.support.mock_registry import MockRegistry


@pytest.fixture
def registry():
    with MockRegistry() as server:
        yield server
