"""A real Prometheus on loopback, and a mock of one for faults."""

import asyncio
import contextlib
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlencode

import orjson

from streamrcf.config.prometheus import ExportSettings
from streamrcf.prometheus.http_client import PrometheusHttpClient
from streamrcf.prometheus.remote_write import RemoteSeries, RemoteWriter, encode_labels
from tests.support.network import fetch_url, find_free_port
from tests.support.programs import find_program
from tests.support.waiting import wait_until

# With one long block, Prometheus accepts samples that are weeks old, and does not compact them during a test.
HISTORY_FLAGS = (
    "--storage.tsdb.min-block-duration=90d",
    "--storage.tsdb.max-block-duration=90d",
    "--storage.tsdb.retention.time=900d",
)


class RealPrometheus:
    """Prometheus with remote write enabled. `config` is the content of prometheus.yml."""

    def __init__(self, directory, flags=HISTORY_FLAGS, config=None):
        self._address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{self._address}"
        self._directory = directory
        self._flags = flags
        (directory / "prometheus.json").write_bytes(orjson.dumps(config or {}))

    def __enter__(self):
        options = ["--config.file=prometheus.json", "--storage.tsdb.path=tsdb", "--log.level=warn", *self._flags]
        options += ["--web.enable-remote-write-receiver", f"--web.listen-address={self._address}"]
        self.process = subprocess.Popen([find_program("prometheus"), *options], cwd=self._directory)
        wait_until(self._is_ready, description="Prometheus to start")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def write_samples(self, labels, samples):
        """Store `samples`, each (time in milliseconds, value), in the series with `labels`, which has `__name__`."""

        async def write():
            async with PrometheusHttpClient(ExportSettings(url=self.url)) as client:
                assert await RemoteWriter(client).write_series([RemoteSeries(encode_labels(labels), list(samples))])

        asyncio.run(write())

    def query(self, expression, **parameters):
        """Return the result of an instant query."""
        response = fetch_url(f"{self.url}/api/v1/query?{urlencode({'query': expression, **parameters})}")
        assert response.status == 200, response.text
        return orjson.loads(response.text)["data"]["result"]

    def _is_ready(self):
        assert self.process.poll() is None, "Prometheus exited"
        with contextlib.suppress(OSError):
            return fetch_url(f"{self.url}/-/ready").status == 200


class MockRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes


class MockPrometheus(ThreadingHTTPServer):
    """Sends `responses` in turn, each (status, body, headers), and then repeats the last one."""

    def __init__(self, *responses, tls_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.responses = responses
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        status, body, headers = server.responses[min(len(server.requests), len(server.responses) - 1)]
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append(MockRequest(self.path, dict(self.headers), request_body))
        self.send_response(status)
        for header in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_):
        pass
