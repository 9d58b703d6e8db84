"""The open connections of one event loop."""

import asyncio
import contextlib
from collections import defaultdict
from enum import Enum, auto

from aiokafka.conn import AIOKafkaConnection
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.api import Request, Response

from streamrcf.kafka.client_options import ConnectionOptions
from streamrcf.kafka.connection import open_connection
from streamrcf.kafka.metadata import BrokerAddress


class ConnectionRole(Enum):
    """A broker serves one request of a connection at a time, so requests that may wait get their own connection."""

    METADATA = auto()
    FETCH = auto()
    DEFAULT = auto()


_ConnectionKey = tuple[BrokerAddress, ConnectionRole]


class ConnectionPool:
    """Opens one connection for each address and role on demand. A slow broker delays no other broker's requests."""

    def __init__(self, options: ConnectionOptions) -> None:
        self._options = options
        self._connections: dict[_ConnectionKey, AIOKafkaConnection] = {}
        self._connect_locks: defaultdict[_ConnectionKey, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send_request(self, address: BrokerAddress, role: ConnectionRole, request: Request) -> Response:
        """Return the response to `request`, which must be safe to send twice. The caller applies the timeout."""
        key = (address, role)
        if connection := self._connections.get(key):
            # Brokers close idle connections, and those whose authentication has expired.
            with contextlib.suppress(KafkaConnectionError):
                return await connection.send(request)
        async with self._connect_locks[key]:
            if key not in self._connections or self._connections[key] is connection:
                self.close_connection(address, role)
                self._connections[key] = await open_connection(address, self._options)
            connection = self._connections[key]
        return await connection.send(request)

    def close_connection(self, address: BrokerAddress, role: ConnectionRole) -> None:
        if connection := self._connections.pop((address, role), None):
            connection.close()

    def close(self) -> None:
        for address, role in list(self._connections):
            self.close_connection(address, role)
