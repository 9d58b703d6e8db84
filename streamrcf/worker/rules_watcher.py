"""Reads the [[rules]] again when the settings file changes."""

import logging
import math
from pathlib import Path

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.errors import StreamrcfError
from streamrcf.processing.member_routing import MemberRouter
from streamrcf.processing.stored_rules import encode_rules
from streamrcf.worker.clock import Clock
from streamrcf.worker.monitoring import metrics
from streamrcf.worker.settings_source import SettingsSource

log = logging.getLogger(__name__)

# The content must be the same at two consecutive checks: an editor can leave a file empty or partial while it saves.
_CHECK_INTERVAL_S = 1


class RulesWatcher:
    """Keeps `rules_json` at the rules of the last valid content of `source`, starting with those of `settings`.

    A rule's `kind` decides which series are members of derived ones, so `member_router` follows each change.
    """

    def __init__(
        self, settings: Settings, source: SettingsSource | None, member_router: MemberRouter, clock: Clock
    ) -> None:
        self.rules_json = encode_rules(settings.rules)
        self._settings = settings
        self._source = source
        self._member_router = member_router
        self._clock = clock
        self._last_check_s = -math.inf
        # The file's bytes, or the reason why it cannot be read.
        self._last_seen_content: bytes | str | None = None
        self._last_loaded_content: bytes | str | None = None
        metrics.settings_file_valid.set(1)

    def check_file(self) -> None:
        """Load the file if a check is due and its content has changed and settled."""
        now_s = self._clock.get_monotonic_s()
        if self._source is None or now_s - self._last_check_s < _CHECK_INTERVAL_S:
            return
        self._last_check_s = now_s
        # Kubernetes replaces a mounted file through a symbolic link, so only the content shows every change.
        content = _read_content(self._source.path)
        is_settled = content == self._last_seen_content
        self._last_seen_content = content
        if is_settled and content != self._last_loaded_content:
            self._load_rules(self._source, content)

    def _load_rules(self, source: SettingsSource, content: bytes | str) -> None:
        try:
            rules = source.load_settings().rules
            rules_json = encode_rules(rules)
        except StreamrcfError as error:
            log.error("The changed settings file %s is refused, and the previous rules stay: %s", source.path, error)
            metrics.settings_file_valid.set(0)
            self._last_loaded_content = content
            return
        if _read_content(source.path) != content:
            return
        metrics.settings_file_valid.set(1)
        if rules_json != self.rules_json:
            log.info("Applying the %d rules of %s; other changed settings need a restart", len(rules), source.path)
            self.rules_json = rules_json
            self._member_router.replace_plan(DerivePlan(self._settings.model_copy(update={"rules": rules})))
        self._last_loaded_content = content


def _read_content(path: Path) -> bytes | str:
    try:
        return path.read_bytes()
    except OSError as error:
        return str(error)
