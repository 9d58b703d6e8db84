import pytest

from tests.support.fake_application import FakeApplication


@pytest.fixture
def create_application(tmp_path):
    """Return a factory of one FakeApplication, whose databases are closed after the test."""
    applications = []

    def create_fake_application(**options):
        applications.append(FakeApplication(tmp_path, **options))
        return applications[-1]

    yield create_fake_application
    for application in applications:
        for worker in application.workers.values():
            worker.close_databases()
