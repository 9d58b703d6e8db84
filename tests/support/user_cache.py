"""The per-user directory in which the tests keep the programs that they install."""

import contextlib
import shutil
import signal

import platformdirs
from filelock import FileLock


def install_once(name, install):
    """Return the cache subdirectory `name`, after calling `install(directory)` unless an earlier call completed."""
    cache_directory = platformdirs.user_cache_path("streamrcf-tests", ensure_exists=True)
    directory = cache_directory / name
    completion_marker = directory / ".installed"
    with _pause_test_timeout(), FileLock(cache_directory / f"{name}.lock"):
        if not completion_marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            install(directory)
            completion_marker.touch()
    return directory


@contextlib.contextmanager
def _pause_test_timeout():
    """Suspend pytest-timeout's interval timer, so that a slow download does not fail the test that started it."""
    remaining_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, remaining_s)
