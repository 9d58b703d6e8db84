"""Writes the tables of docs/settings.md from the settings themselves: python -m tests.settings_page"""

from datetime import timedelta
from pathlib import Path
from typing import get_args

import orjson
from pydantic import BaseModel, ByteSize
from pydantic_core import PydanticUndefined

from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.config.settings import Settings
from streamrcf.time_units import SECONDS_BY_UNIT

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
FIRST_HEADING = "## Top level\n"


def render_page():
    return PAGE.read_text().partition(FIRST_HEADING)[0] + FIRST_HEADING + "\n".join(render_tables(Settings, "", set()))


def render_tables(model, path, rendered_sections):
    inherited = DetectorSettings.model_fields if model is Rule else ()
    fields = {name: field for name, field in model.model_fields.items() if name not in inherited}
    yield "\n| Setting | Default | Meaning |\n|---|---|---|"
    for name, field in fields.items():
        if field.description:
            yield f"| `{name}` | {format_default(field)} | {field.description}{format_choices(field)} |"
    for name, field in fields.items():
        section = next(iter_sections(field.annotation), None)
        if section and section not in rendered_sections and not issubclass(model, section):
            is_array = field.default == ()
            table = f"{path}{name}{'.NAME' * (field.default == {})}"
            yield f"\n## `{f'[[{table}]]' if is_array else f'[{table}]'}`"
            if section is Rule:
                yield "\nA rule also takes every setting of `[detector]`. Of several rules that match, the later wins."
            rendered_sections.add(section)
            yield from render_tables(section, f"{path}{name}.", rendered_sections)
    if model is Settings:
        yield ""


def iter_sections(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from iter_sections(argument)


def format_choices(field):
    choices = get_args(field.annotation)
    if not choices or not all(isinstance(choice, str) for choice in choices) or len(choices) > 6:
        return ""
    return f" One of {', '.join(f'`{choice}`' for choice in choices)}."


def format_default(field):
    value = field.default
    if value is PydanticUndefined:
        return "required"
    if value in (None, (), {}) or isinstance(value, BaseModel):
        return ""
    if isinstance(value, ByteSize):
        value = value.human_readable()
    elif isinstance(value, timedelta):
        seconds = int(value.total_seconds())
        value = (
            next(f"{seconds // size}{unit}" for unit, size in SECONDS_BY_UNIT.items() if not seconds % size)
            if seconds
            else 0
        )
    return f"`{orjson.dumps(value, default=str).decode()}`"


if __name__ == "__main__":
    PAGE.write_text(render_page())
