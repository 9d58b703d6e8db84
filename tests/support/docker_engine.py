"""A stand-in for the Docker Engine API that runs the command of a Kafka container as a local process.

It implements the requests that testcontainers and the Docker SDK make, and rejects what the real engine rejects in
them. It has no isolation: network namespaces, port forwarding, mounts and the image's contents are not exercised.
"""

import json
import re
import signal
import socketserver
import subprocess
import threading
import uuid
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.launchers import IMAGE_JAR_DIRECTORY, KAFKA_IMAGE, find_kafka_jars, has_java

# The port on which Ryuk, the container that testcontainers starts to clean up after it, accepts registrations.
_RYUK_PORT = "8080/tcp"
_STDOUT_STREAM_HEADER = b"\x01\0\0\0"


class EngineError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class DockerEngineStandIn(ThreadingHTTPServer):
    """`create_requests` has the body of every container creation; `containers` has the existing ones, by id.

    Without Java, a Kafka container's command is replaced by an idle process, so only the requests can be checked.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _EngineRequestHandler)
        self.url = f"tcp://127.0.0.1:{self.server_port}"
        self.create_requests = []
        self.containers = {}
        self._processes = {}
        self._pulled_images = set()
        self._ryuk_server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _RyukRequestHandler)

    def __enter__(self):
        for server in (self, self._ryuk_server):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        for container_id in list(self.containers):
            self._remove_container(container_id)
        for server in (self, self._ryuk_server):
            server.shutdown()
            server.server_close()

    def handle_api_request(self, method, path, query, body):
        """Return the response body: bytes, a JSON value, or None for status 204."""
        match method, path.strip("/").split("/"):
            case "GET", ["version"]:
                return {"ApiVersion": "1.47"}
            case "GET", ["_ping"]:
                return b"OK"
            case "GET", ["info"]:
                return {"SecurityOptions": ["name=seccomp,profile=builtin"]}
            case "POST", ["images", "create"]:
                self._pulled_images.add(f"{query['fromImage']}:{query['tag']}")
                return {"status": "Pull complete"}
            case "GET", ["images", *name_parts, "json"]:
                return self._inspect_image("/".join(name_parts))
            case "POST", ["containers", "create"]:
                return self._create_container(body)
            case "GET", ["containers", "json"]:
                return [self._summarize_container(json.loads(query["filters"])["id"][0])]
            case _, ["containers", container_id, *_] if container_id not in self.containers:
                raise EngineError(HTTPStatus.NOT_FOUND, f"No such container: {container_id}")
            case "GET", ["containers", container_id, "json"]:
                return self._inspect_container(container_id)
            case "GET", ["containers", _, "logs"]:
                message = b"Started\n"
                return _STDOUT_STREAM_HEADER + len(message).to_bytes(4, "big") + message
            case "POST", ["containers", container_id, "start"]:
                return self._start_container(container_id)
            case "POST", ["containers", container_id, "kill"]:
                self._require_running(container_id)
                return self._processes[container_id].send_signal(signal.Signals[query["signal"]])
            case "POST", ["containers", container_id, "wait"]:
                return {"StatusCode": self._processes[container_id].wait()}
            case "DELETE", ["containers", container_id]:
                return self._remove_container(container_id)
        raise EngineError(HTTPStatus.NOT_IMPLEMENTED, f"the stand-in does not implement {method} {path}")

    def _inspect_image(self, name):
        if name not in self._pulled_images:
            raise EngineError(HTTPStatus.NOT_FOUND, f"No such image: {name}")
        return {"Id": name}

    def _create_container(self, request):
        self._inspect_image(request["Image"])
        if _get_network_container_id(request) and request["HostConfig"].get("PortBindings"):
            raise EngineError(HTTPStatus.BAD_REQUEST, "conflicting options: port publishing and container network mode")
        container_id = uuid.uuid4().hex
        self.create_requests.append(request)
        self.containers[container_id] = request
        return {"Id": container_id}

    def _start_container(self, container_id):
        request = self.containers[container_id]
        if network_container_id := _get_network_container_id(request):
            self._require_running(network_container_id)
        if request["Image"] == KAFKA_IMAGE and not has_java():
            self._processes[container_id] = subprocess.Popen(["tail", "-f", "/dev/null"])
        elif request["Image"] == KAFKA_IMAGE:
            jar_directory = str(find_kafka_jars())
            arguments = [argument.replace(IMAGE_JAR_DIRECTORY, jar_directory) for argument in request["Cmd"]]
            self._processes[container_id] = subprocess.Popen([*request["Entrypoint"], *arguments])

    def _remove_container(self, container_id):
        del self.containers[container_id]
        if process := self._processes.pop(container_id, None):
            process.kill()
            process.wait()

    def _is_running(self, container_id):
        process = self._processes.get(container_id)
        return container_id in self.containers and (process is None or process.poll() is None)

    def _require_running(self, container_id):
        if not self._is_running(container_id):
            raise EngineError(HTTPStatus.CONFLICT, f"container {container_id} is not running")

    def _inspect_container(self, container_id):
        ryuk_binding = {"HostIp": "127.0.0.1", "HostPort": str(self._ryuk_server.server_address[1])}
        return {
            "Id": container_id,
            "Config": {"Tty": False},
            "State": {"Status": "running" if self._is_running(container_id) else "exited"},
            "NetworkSettings": {"Ports": {_RYUK_PORT: [ryuk_binding]}},
        }

    def _summarize_container(self, container_id):
        return {
            "Id": container_id,
            "HostConfig": self.containers[container_id]["HostConfig"],
            # A client that itself runs in a container reaches published ports through the gateway.
            "NetworkSettings": {"Networks": {"bridge": {"Gateway": "127.0.0.1"}}},
        }


def _get_network_container_id(request):
    mode, _, container_id = request["HostConfig"]["NetworkMode"].partition(":")
    return container_id if mode == "container" else None


class _EngineRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = re.sub(r"^/v[\d.]+", "", unquote(url.path))
        request_body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            body = self.server.handle_api_request(self.command, path, dict(parse_qsl(url.query)), request_body)
            status = HTTPStatus.NO_CONTENT if body is None else HTTPStatus.OK
        except EngineError as error:
            body = {"message": str(error)}
            status = error.status
        content = json.dumps(body).encode() if isinstance(body, dict | list) else body or b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class _RyukRequestHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.readline()
        self.wfile.write(b"ACK\n")
