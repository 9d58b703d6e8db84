"""Starts a worker in this process, and exits the process when the worker stops."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import filelock
import platformdirs

from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.log_throttling import LogThrottle
from streamrcf.worker.runtime.supervisor import supervise_workers
from streamrcf.worker.settings_source import SettingsSource

log = logging.getLogger(__name__)

# Kubernetes kills a process 30 s after it sends SIGTERM.
_SHUTDOWN_TIMEOUT_S = 25
# Faust names the loggers of its services after the module of their subclass.
_LIBRARY_LOGGER_NAMES = ("aiokafka", "faust", "mode", "streamrcf.worker.faust_adapter")


def run_worker(settings: Settings, settings_source: SettingsSource | None = None) -> NoReturn:
    """Run a worker, and exit with status 0 after SIGTERM or SIGINT, or with status 1 after an error.

    The rules follow the changes of `settings_source`.
    """
    _throttle_library_logs()
    exit_status = 1
    try:
        data_directory = settings.data_dir or platformdirs.user_data_path("streamrcf") / settings.app_id
        with _lock_data_directory(data_directory):
            asyncio.new_event_loop().run_until_complete(_run_until_signal(settings, settings_source, data_directory))
        exit_status = 0
    except StreamrcfError as error:
        print(f"Error: {error}", file=sys.stderr)
    except Exception:
        log.exception("The worker failed; nothing is lost")
    sys.stderr.flush()
    # Faust's consumer thread would keep the process alive for as long as it waits for a broker.
    os._exit(exit_status)


async def _run_until_signal(settings: Settings, settings_source: SettingsSource | None, data_directory: Path) -> None:
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    worker_task = asyncio.create_task(_prepare_and_serve(settings, settings_source, data_directory, stop_event))
    await asyncio.wait([worker_task, asyncio.create_task(stop_event.wait())], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([worker_task], timeout=_SHUTDOWN_TIMEOUT_S)
    if worker_task.done():
        worker_task.result()
    else:
        log.warning("Stopping without a final checkpoint; the next start replays from the previous one")


async def _prepare_and_serve(
    settings: Settings, settings_source: SettingsSource | None, data_directory: Path, stop_event: asyncio.Event
) -> None:
    def get_configured_kind(series_name: str) -> str:
        # Only a running worker decodes records, and by then `rule_set` exists.
        return rule_set.resolve_settings(series_name).settings.kind

    decoders = {topic: TopicDecoder(settings.input, topic, get_configured_kind) for topic in settings.topic}
    async with TopicProvisioner(settings) as provisioner:
        await provisioner.prepare_topics()
        if settings.worker.processes > 1:
            await supervise_workers(settings, settings_source, data_directory, stop_event)
            return
        # Faust and numba take seconds to import, which would delay the report of a wrong address.
        from streamrcf.detect.rules import RuleSet
        from streamrcf.worker.app import serve_app

        rule_set = RuleSet(settings.detector, settings.rules)
        with translate_kafka_errors():
            await serve_app(settings, settings_source, data_directory, decoders, provisioner, stop_event)


@contextlib.contextmanager
def _lock_data_directory(data_directory: Path) -> Iterator[None]:
    lock = filelock.FileLock(data_directory / "lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise StreamrcfError(
            f"another worker is using the data directory {data_directory}; give each its own"
        ) from None
    except OSError as error:
        raise StreamrcfError(f"cannot use the data directory {data_directory}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def _throttle_library_logs() -> None:
    """Log only the Kafka libraries' errors, at a limited rate: an outage repeats each ten times a second."""
    throttle = LogThrottle()

    def should_log(record: logging.LogRecord) -> bool:
        return not record.name.startswith(_LIBRARY_LOGGER_NAMES) or throttle.should_log_record(record)

    for name in _LIBRARY_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.ERROR)
    for handler in logging.getLogger().handlers:
        handler.addFilter(should_log)
