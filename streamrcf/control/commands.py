"""Mutes, unmutes and resets series on all workers of an app."""

import logging

from streamrcf.config.settings import Settings
from streamrcf.control.channel import ControlChannel, connect_to_app, get_wall_time_ms, open_control_channel
from streamrcf.control.mutes import fetch_active_mutes
from streamrcf.errors import StreamrcfError
from streamrcf.points import MAX_NAME_BYTES
from streamrcf.processing.mutes import MAX_ACTIVE_MUTE_BYTES, Mute, is_within_mute_limit, select_mutes
from streamrcf.processing.payloads import MuteCommand, Payload, ResetCommand, UnmuteCommand

log = logging.getLogger(__name__)

# Longer than a rebalance after a crash, with the default session timeout.
_APPLY_TIMEOUT_S = 15


async def list_mutes(settings: Settings) -> list[Mute]:
    """Return the active mutes of the app."""
    async with connect_to_app(settings) as (admin, _):
        return await fetch_active_mutes(admin, settings.app_id)


async def mute_series(settings: Settings, glob: str, duration_ms: int) -> Mute:
    """Mute the series that match `glob` for `duration_ms` from now, and return the mute."""
    _validate_glob(glob)
    async with open_control_channel(settings) as channel:
        now_ms = get_wall_time_ms()
        mute = Mute(glob, now_ms, now_ms + duration_ms)
        if not is_within_mute_limit(await fetch_active_mutes(channel.admin, settings.app_id), mute):
            raise StreamrcfError(
                f"the active mutes would exceed {MAX_ACTIVE_MUTE_BYTES} bytes; unmute some, or use fewer, wider globs"
            )
        await _send_command(channel, MuteCommand(mute))
    return mute


async def unmute_series(settings: Settings, glob: str) -> list[Mute]:
    """End the mutes that `select_mutes` finds for `glob`, and return them."""
    _validate_glob(glob)
    async with open_control_channel(settings) as channel:
        active_mutes = await fetch_active_mutes(channel.admin, settings.app_id)
        ended_mutes = select_mutes(active_mutes, glob)
        # The command is sent in any case, since the list lacks a mute that no worker has applied yet.
        if await _send_command(channel, UnmuteCommand(glob)) and not ended_mutes:
            active_globs = ", ".join(repr(mute.glob) for mute in active_mutes) or "none"
            raise StreamrcfError(f"no active mute matches {glob!r}; the active mutes are: {active_globs}")
    return ended_mutes


async def reset_series(settings: Settings, glob: str) -> None:
    """Delete all that the series that match `glob` have learned."""
    _validate_glob(glob)
    async with open_control_channel(settings) as channel:
        await _send_command(channel, ResetCommand(glob))


async def _send_command(channel: ControlChannel, command: Payload) -> bool:
    """Write `command` to every partition, and return True if the workers have applied it."""
    is_applied = await channel.wait_until_applied(await channel.broadcast_payload(command), _APPLY_TIMEOUT_S)
    if not is_applied:
        log.warning(
            "The command is stored, but the workers of app %s made no progress in %d s; it applies when they run",
            channel.app_id,
            _APPLY_TIMEOUT_S,
        )
    return is_applied


def _validate_glob(glob: str) -> None:
    try:
        byte_count = len(glob.encode())
    except UnicodeEncodeError:
        raise StreamrcfError(f"the glob {glob!a} is not valid UTF-8") from None
    if not 0 < byte_count <= MAX_NAME_BYTES:
        raise StreamrcfError(f"a glob must have 1 to {MAX_NAME_BYTES} bytes, and this one has {byte_count}")
