"""TCP ports and HTTP requests on the loopback interface."""

import socket
import urllib.error
import urllib.request
from typing import NamedTuple

_HTTP_TIMEOUT_S = 60
# Bypasses the proxy settings of the environment, which do not apply to loopback addresses.
_DIRECT_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class HttpResponse(NamedTuple):
    status: int
    text: str


def find_free_ports(count):
    """Return `count` distinct loopback TCP ports that are unused at the time of the call."""
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [server.getsockname()[1] for server in servers]
    for server in servers:
        server.close()
    return ports


def find_free_port():
    return find_free_ports(1)[0]


def fetch_url(url, timeout_s=_HTTP_TIMEOUT_S):
    """Return the response to a GET request for `url`, whatever its status."""
    try:
        response = _DIRECT_OPENER.open(url, timeout=timeout_s)
    except urllib.error.HTTPError as error_response:
        response = error_response
    with response:
        return HttpResponse(response.status, response.read().decode())
