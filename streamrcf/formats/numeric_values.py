"""Parsing of the values of points."""

import math
from collections.abc import Mapping
from typing import cast

from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.text_values import format_excerpt
from streamrcf.rejection_causes import RejectionCause


def parse_number(value: object) -> float:
    """Return a number, or a number in text, as a float, which may be non-finite. A boolean is not a number."""
    if (type(value) is str and "_" not in value) or type(value) is int or type(value) is float:
        try:
            return float(value)
        except OverflowError:
            return math.inf
        except ValueError:
            pass
    if value is None:
        raise InvalidDataError(RejectionCause.MISSING_VALUE, "the value is missing or null")
    raise InvalidDataError(RejectionCause.VALUE_NOT_NUMBER, f"the value is {format_excerpt(value)}, not a number")


def parse_vector(values_by_column: Mapping[str, object]) -> list[float]:
    """Return the values of a multivariate point, with NaN for a column that is null."""
    values = cast("list[float]", list(values_by_column.values()))
    if {*map(type, values)} == {float} and math.isfinite(sum(values)):
        return values
    if all(value is None for value in values):
        raise InvalidDataError(RejectionCause.MISSING_VALUE, "no column has a value")
    return [math.nan if value is None else _parse_column(name, value) for name, value in values_by_column.items()]


def _parse_column(name: str, value: object) -> float:
    try:
        number = parse_number(value)
    except InvalidDataError as error:
        raise InvalidDataError(error.cause, f"column {format_excerpt(name)}: {error.detail}") from None
    if not math.isfinite(number):
        raise InvalidDataError(RejectionCause.VALUE_NOT_FINITE, f"column {format_excerpt(name)} is {number}")
    return number
