"""The form in which the repartition topic and the manifest hold the [[rules]]."""

from collections.abc import Iterable

import orjson
from pydantic import TypeAdapter

from streamrcf.config.detector import Rule
from streamrcf.errors import StreamrcfError
from streamrcf.state.serialization import MAX_RECORD_VALUE_BYTES

_RULES_ADAPTER = TypeAdapter(tuple[Rule, ...])


def encode_rules(rules: Iterable[Rule]) -> bytes:
    """Return `rules` as JSON. It has only the settings that each rule states, since a rule overrides no others.

    Raises StreamrcfError if the result does not fit in one record.
    """
    fields = _RULES_ADAPTER.dump_python(tuple(rules), mode="json", exclude_unset=True)
    rules_json = orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)
    if len(rules_json) > MAX_RECORD_VALUE_BYTES:
        raise StreamrcfError(
            f"the rules take {len(rules_json)} bytes as JSON, and the limit is {MAX_RECORD_VALUE_BYTES}"
        )
    return rules_json


def decode_rules(rules_json: bytes) -> tuple[Rule, ...]:
    """Return the rules that `encode_rules` encoded. Raise ValueError if `rules_json` is not a list of valid rules."""
    return _RULES_ADAPTER.validate_json(rules_json)
