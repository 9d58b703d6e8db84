"""What the workers' consumer group tells about them: whether one runs, and the active mutes."""

import asyncio
import logging
import math

from aiokafka.protocol.admin import DescribeGroupsRequest

from streamrcf.config.settings import Settings
from streamrcf.control.mutes import fetch_active_mutes
from streamrcf.errors import StreamrcfError
from streamrcf.kafka.admin.client import AdminClient
from streamrcf.kafka.client_errors import check_error_code, translate_kafka_errors
from streamrcf.log_throttling import LogThrottle
from streamrcf.processing.mutes import Mute

log = logging.getLogger(__name__)

# Workers commit their mutes once a second.
_POLL_INTERVAL_S = 2
# Long enough for the election of another group coordinator.
_REQUEST_TIMEOUT_S = 10


class WorkerGroup:
    """The last known state of the group. A field is None while Kafka does not tell it, as for lack of an ACL."""

    def __init__(self, settings: Settings) -> None:
        self.member_count: int | None = None
        self.mutes: list[Mute] | None = []
        self._settings = settings
        self._log_throttle = LogThrottle(math.inf)

    async def poll_group(self) -> None:
        """Keep the fields up to date until cancelled."""
        async with AdminClient(self._settings) as admin:
            while True:
                try:
                    self.mutes = await fetch_active_mutes(admin, self._settings.app_id)
                except TimeoutError:
                    self.mutes = None
                except StreamrcfError as error:
                    self.mutes = None
                    if self._log_throttle.should_log():
                        log.warning("The dashboard cannot show mutes: %s", error)
                try:
                    self.member_count = await _fetch_member_count(admin, self._settings.app_id)
                except (StreamrcfError, TimeoutError):
                    # The age of the last score still reveals a stopped worker.
                    self.member_count = None
                await asyncio.sleep(_POLL_INTERVAL_S)


async def _fetch_member_count(admin: AdminClient, group_id: str) -> int:
    client = admin.cluster_client

    async def describe_group() -> int:
        response = await client.send_to_coordinator(group_id, DescribeGroupsRequest([group_id]))
        [(error_code, _, _, _, _, members)] = response.groups
        check_error_code(error_code, f"group {group_id}")
        return len(members)

    with translate_kafka_errors():
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            return await client.call_with_retry(describe_group)
