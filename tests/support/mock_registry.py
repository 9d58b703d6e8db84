"""A Schema Registry on the loopback interface."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.decoding import SAMPLE_CASES

_NOT_FOUND_RESPONSE = {"error_code": 40403, "message": "Not found"}
_SHUTDOWN_POLL_INTERVAL_S = 0.01


class MockRegistry(ThreadingHTTPServer):
    """Serves `responses` by path, with or without the query. It starts with the schemas of the samples."""

    def __init__(self, tls_context=None):
        super().__init__(("127.0.0.1", 0), _RegistryHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}"
        self.responses = {
            path: body for case in SAMPLE_CASES.values() for path, body in case.get("registry", {}).items()
        }
        # A status and a body that replace every response.
        self.failure = None
        self.redirect_url = None
        # Requests block while this is cleared.
        self.is_responsive = threading.Event()
        self.is_responsive.set()
        # The path and the Authorization header of each request.
        self.requests = []

    def register_schema(self, schema_id, schema):
        self.responses[f"/schemas/ids/{schema_id}"] = {"schema": json.dumps(schema)}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(_SHUTDOWN_POLL_INTERVAL_S,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.is_responsive.set()
        self.shutdown()
        self.server_close()


class _RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests.append((self.path, self.headers["Authorization"]))
        registry.is_responsive.wait()
        responses = registry.responses
        response = responses.get(self.path) or responses.get(self.path.partition("?")[0], _NOT_FOUND_RESPONSE)
        status, body = registry.failure or (404 if "error_code" in response else 200, json.dumps(response).encode())
        self.send_response(307 if registry.redirect_url else status)
        if registry.redirect_url:
            self.send_header("Location", registry.redirect_url + self.path)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
