"""A `streamrcf run` subprocess, observed through its HTTP endpoints."""

import contextlib
import functools
import os
import subprocess
import sys

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.network import fetch_url
from tests.support.waiting import DEFAULT_TIMEOUT_S, wait_until


class WorkerProcess:
    """A worker with data directory `directory / name`. `module` replaces the entry point, to inject faults.

    For a worker with several processes, pass their number as `process_count`: readiness and metrics then cover all.
    """

    def __init__(
        self, config_path, directory, name, module="streamrcf", flags=(), env=None, process_count=1, **popen_options
    ):
        self.data_directory = directory / name
        self.log_path = directory / f"{name}.log"
        options = ["--config", config_path, "--data-dir", self.data_directory, *flags]
        if self.log_path.exists():
            # Keeps the logs of earlier workers with this name, for the diagnosis of a failure.
            with (directory / f"{name}.earlier.log").open("a") as earlier_log_file:
                earlier_log_file.write(self.log)
        with self.log_path.open("w") as log_file:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, "run", *options],
                stderr=log_file,
                env=os.environ | (env or {}),
                **popen_options,
            )
        self._process_count = process_count

    @property
    def log(self):
        """The standard error output so far. Assert on it; wait on readiness, metrics or offsets instead."""
        return self.log_path.read_text()

    @property
    def is_running(self):
        return self.process.poll() is None

    @functools.cached_property
    def base_urls(self):
        """The URL of each process's HTTP server. The first access waits until all of them listen."""
        ports = self.wait_until(self._find_listening_ports, description="the HTTP server to listen")
        return [f"http://127.0.0.1:{port}" for port in ports]

    def fetch(self, path):
        """Return the first process's HttpResponse (status, text) for `path`."""
        return fetch_url(self.base_urls[0] + path)

    def is_ready(self):
        return all(fetch_url(f"{base_url}/readyz").status == 200 for base_url in self.base_urls)

    def get_metric(self, name, **labels):
        """Return the sum of the samples of metric `name` that have `labels`. The prefix `streamrcf_` is optional."""
        return sum(
            sample.value
            for base_url in self.base_urls
            for family in text_string_to_metric_families(fetch_url(f"{base_url}/metrics").text)
            for sample in family.samples
            if sample.name in (name, f"streamrcf_{name}") and labels.items() <= sample.labels.items()
        )

    def assert_running(self):
        assert self.is_running, f"the worker exited with status {self.process.returncode}:\n{self.log}"

    def wait_until(self, condition, timeout_s=DEFAULT_TIMEOUT_S, description=None):
        """Wait for `condition` and return its value. Fail at once, with the log, if the worker exits first."""

        def check_condition():
            self.assert_running()
            # A refused or reset connection means that the worker is exiting, which the next call reports.
            with contextlib.suppress(OSError):
                return condition()

        return wait_until(check_condition, timeout_s, f"{description or condition} (log: {self.log_path})")

    def wait_until_ready(self):
        self.wait_until(self.is_ready, description="/readyz to return 200")
        return self

    def wait_for_metric(self, name, expected, **labels):
        """Wait until get_metric(name, **labels) equals `expected`."""
        description = f"metric {name} {labels} to equal {expected}"
        self.wait_until(lambda: self.get_metric(name, **labels) == expected, description=description)
        return self

    def wait_for_exit(self):
        """Wait until the process exits, and return its exit status."""
        return self.process.wait(DEFAULT_TIMEOUT_S)

    def stop(self):
        """Send SIGTERM, and assert that the worker exits with status 0."""
        self.process.terminate()
        assert self.wait_for_exit() == 0, self.log

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def freeze(self):
        """Suspend all of the worker's processes with SIGSTOP during the block."""
        processes = self._list_processes()
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                process.resume()

    def _list_processes(self):
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def _find_listening_ports(self):
        """Return the sorted listening ports once there are `process_count` of them, and None until then."""
        with contextlib.suppress(psutil.Error):
            sockets = [entry for process in self._list_processes() for entry in process.net_connections("tcp")]
            ports = sorted(entry.laddr.port for entry in sockets if entry.status == psutil.CONN_LISTEN)
            return ports if len(ports) >= self._process_count else None
