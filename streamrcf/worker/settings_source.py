"""Where the settings of a worker came from, so that it can load them again."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from streamrcf.config.loader import load_settings
from streamrcf.config.settings import Settings


class SettingsSource(NamedTuple):
    """The settings file at `path`, and the command-line `flags` that override it."""

    path: Path
    flags: Mapping[str, object]

    def load_settings(self) -> Settings:
        """Return the settings of the file as it is now, or raise StreamrcfError."""
        return load_settings(self.path, **self.flags)
