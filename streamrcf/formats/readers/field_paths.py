"""Functions that read the field at a path, such as "device.id", from a row."""

from collections.abc import Callable, Sequence
from operator import itemgetter

from streamrcf.formats.row_layout import Row

FieldGetter = Callable[[Row], object]


def create_field_getter(example_row: Row, path: str | None) -> FieldGetter:
    """Return a getter of `path` for rows with the same fields as `example_row`. An absent field is None."""
    if path in example_row:
        return itemgetter(path)
    if path is None or "." not in path:
        return lambda _: None
    return lambda row: _get_nested_field(row, path)


def create_tuple_getter(example_row: Row, paths: Sequence[str]) -> FieldGetter:
    """Return a getter of all `paths` at once. Its result is a tuple, or may be the bare value for one path."""
    if paths and all(path in example_row for path in paths):
        return itemgetter(*paths)
    getters = [create_field_getter(example_row, path) for path in paths]
    return lambda row: tuple([get_field(row) for get_field in getters])


def _get_nested_field(node: object, path: str) -> object:
    """Follow `path` from `node`. A field's own name may contain dots, and a number is an index of a list."""
    while True:
        if type(node) is dict and path in node:
            return node[path]
        segment, separator, path = path.partition(".")
        if type(node) is dict:
            node = node.get(segment)
        elif type(node) is list and segment.isdecimal() and int(segment) < len(node):
            node = node[int(segment)]
        else:
            return None
        if not separator:
            return node
