"""The [dashboard] settings."""

from typing import Annotated

from pydantic import ByteSize, Field

from streamrcf.config.base import MAX_PORT, SettingsSection


class DashboardSettings(SettingsSection):
    host: str = Field("127.0.0.1", min_length=1, description="Address to listen on. The page has no authentication.")
    port: int = Field(8470, ge=0, le=MAX_PORT, description="Port to listen on; 0 selects a free port.")
    allowed_hosts: tuple[str, ...] = Field(
        (), description="Accepted values of the Host header, besides localhost and IP addresses."
    )
    memory: Annotated[ByteSize, Field(ge=2**20)] = Field(
        ByteSize(256 * 2**20), description="Memory for charts, as in 1GB; more series get shorter charts."
    )
