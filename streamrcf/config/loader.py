"""Loads settings from flags, then STREAMRCF_* environment variables, then one TOML file, in order of precedence."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import EnvSettingsSource, InitSettingsSource, PydanticBaseSettingsSource, SettingsError

from streamrcf.config.settings import ENVIRONMENT_PREFIX, Settings
from streamrcf.errors import StreamrcfError

# Kubernetes sets these variables in every pod, for any service whose name starts with streamrcf.
_SERVICE_LINK_PATTERN = re.compile(r"(?!.*__)\w+_(SERVICE_(HOST|PORT\w*)|PORT(_\d+_(TCP|UDP)\w*)?)")


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Return the settings of `flags`, the environment and the TOML file `config`, or raise StreamrcfError.

    A flag whose value is None is unset. A flag whose value is a dict overrides single settings of that section.
    """
    _check_environment_variables()
    flag_values = _drop_unset_flags(flags)
    file_values = _read_settings_file(config) if config else {}

    class LayeredSettings(Settings):
        @classmethod
        def settings_customise_sources(cls, *_: object, **__: object) -> tuple[PydanticBaseSettingsSource, ...]:
            return InitSettingsSource(cls, flag_values), EnvSettingsSource(cls), InitSettingsSource(cls, file_values)

    try:
        loaded = LayeredSettings()
    except ValidationError as error:
        raise StreamrcfError("; ".join(map(_format_validation_error, error.errors()))) from None
    except SettingsError as error:
        raise StreamrcfError(
            f'bad {ENVIRONMENT_PREFIX}* variable: {error}; write a list as JSON, as in ["a", "b"]'
        ) from None
    # An instance of the local class cannot be pickled for a child process.
    return Settings.model_construct(loaded.model_fields_set, **dict(loaded))


def _drop_unset_flags(flags: Mapping[str, object]) -> dict[str, object]:
    return {
        name: _drop_unset_flags(value) if isinstance(value, dict) else value
        for name, value in flags.items()
        if value is not None
    }


def _read_settings_file(path: Path) -> dict[str, object]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise StreamrcfError(f"cannot read settings from {path}: {error}") from None


def _check_environment_variables() -> None:
    """Raise StreamrcfError for a STREAMRCF_* variable that names no top-level setting; pydantic would ignore it."""
    known_names = {*Settings.model_fields, "config"}
    for variable in os.environ:
        if not variable.startswith(ENVIRONMENT_PREFIX) or _SERVICE_LINK_PATTERN.fullmatch(variable):
            continue
        if variable.removeprefix(ENVIRONMENT_PREFIX).lower().partition("__")[0] not in known_names:
            raise StreamrcfError(f"unknown setting in the environment: {variable}")


def _format_validation_error(error: ErrorDetails) -> str:
    setting_path = ".".join(map(str, error["loc"]))
    if error["type"] == "extra_forbidden":
        return f"unknown setting: {setting_path}"
    if error["type"] == "url_parsing":
        return f"bad setting {setting_path}: not a URL such as https://host:8080/path"
    return f"bad setting {setting_path}: {error['msg'].removeprefix('Value error, ')}"
