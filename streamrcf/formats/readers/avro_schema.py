"""Converts a schema from the registry to a tree of types that fastavro can read quickly and in bounded memory."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from fastavro import parse_schema
from fastavro.schema import SchemaParseException, UnknownType
from fastavro.types import NamedSchemas, Schema

from streamrcf.formats.decode_errors import InvalidDataError
from streamrcf.formats.schema_registry import SchemaReference, SchemaRegistryClient, SchemaResponse
from streamrcf.formats.text_values import format_excerpt
from streamrcf.rejection_causes import RejectionCause

_PRIMITIVE_TYPES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
# The attribute that holds the item type of each kind of collection.
_ITEM_ATTRIBUTES = {"array": "items", "map": "values"}
# Inlining named types can grow a schema exponentially.
_MAX_SCHEMA_NODES = 100_000
# fastavro does not validate the structure of a schema, so an invalid one can raise any of these.
_SCHEMA_ERRORS = (
    SchemaParseException,
    UnknownType,
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class AvroType:
    """A node of a schema in which every named type is inlined."""

    # An Avro type name, such as "long" or "record", or "union".
    kind: str
    # The JSON object that declares the type.
    attributes: Mapping[str, object] = field(default_factory=dict)
    # The fields of a record.
    fields: Mapping[str, "AvroType"] = field(default_factory=dict)
    # The branches of a union, or the one item type of an array or a map.
    children: tuple["AvroType", ...] = ()

    @property
    def non_null_type(self) -> "AvroType":
        """The first branch of a union that is not null, or else this type."""
        if self.kind != "union":
            return self
        return next((branch for branch in self.children if branch.kind != "null"), AvroType("null"))

    @property
    def is_zero_length(self) -> bool:
        """Whether a value of this type is encoded in no bytes."""
        if self.kind == "record":
            return all(field_type.is_zero_length for field_type in self.fields.values())
        size = self.attributes.get("size")
        return self.kind == "null" or (self.kind == "fixed" and not (isinstance(size, int) and size > 0))


def resolve_schema(registry: SchemaRegistryClient, response: SchemaResponse) -> AvroType:
    """Return the record type of `response`, fetching its references from `registry`."""
    named_schemas: NamedSchemas = {}
    try:
        schema = _SchemaInliner(named_schemas).inline_type(_parse_response(registry, response, named_schemas, set()))
    except _SCHEMA_ERRORS as error:
        raise _create_schema_error(f"is not valid Avro: {format_excerpt(str(error))}") from None
    if schema.non_null_type.kind != "record":
        raise _create_schema_error("is not that of a record with fields")
    return schema


def build_fastavro_schema(schema: AvroType) -> Schema:
    """Return `schema` without logical types: fastavro is slow to create a datetime, and very slow on a huge decimal."""
    return parse_schema(_convert_to_json(schema, count()))


def compute_elements_per_read(schema: AvroType) -> int:
    """Return an upper bound on the objects that one read of the input creates inside an array or a map of `schema`.

    The result is 0 without such a collection: the size of the schema then bounds the object count.
    """
    bounds = [compute_elements_per_read(child) for child in (*schema.fields.values(), *schema.children)]
    if schema.kind in _ITEM_ATTRIBUTES:
        bounds += [1 + _count_unencoded_elements(item_type) for item_type in schema.children]
    return max(bounds, default=0)


def _count_unencoded_elements(schema: AvroType) -> int:
    """Return how many objects in one value of `schema` need no read. A record counts twice, as in JSON."""
    if schema.kind == "record":
        return 2 + sum(map(_count_unencoded_elements, schema.fields.values()))
    if schema.kind == "union":
        return max(
            (_count_unencoded_elements(branch) for branch in schema.children if branch.kind != "null"), default=0
        )
    return int(schema.is_zero_length)


def _convert_to_json(schema: AvroType, type_numbers: Iterator[int]) -> Schema:
    if schema.kind in _PRIMITIVE_TYPES:
        return schema.kind
    children = [_convert_to_json(child, type_numbers) for child in schema.children]
    if schema.kind == "union":
        return children
    # A type that is inlined twice needs two names.
    declaration: dict[str, object] = {"type": schema.kind, "name": f"Type{next(type_numbers)}"}
    declaration |= {key: schema.attributes[key] for key in ("symbols", "size") if key in schema.attributes}
    if schema.kind in _ITEM_ATTRIBUTES:
        [declaration[_ITEM_ATTRIBUTES[schema.kind]]] = children
    if schema.kind == "record":
        declaration["fields"] = [
            {"name": name, "type": _convert_to_json(field_type, type_numbers)}
            for name, field_type in schema.fields.items()
        ]
    return declaration


def _parse_response(
    registry: SchemaRegistryClient,
    response: SchemaResponse,
    named_schemas: NamedSchemas,
    visited_references: set[SchemaReference],
) -> Schema:
    """Parse `response` after its references, and add all their named types to `named_schemas`."""
    if response.schema_type not in (None, "AVRO"):
        raise _create_schema_error(f"is {format_excerpt(response.schema_type)}, not Avro")
    for reference in response.qualify_references():
        if reference not in visited_references:
            visited_references.add(reference)
            referenced_response = registry.fetch_reference(reference)
            if referenced_response is None:
                detail = f"the registry has no version {reference.version} of {format_excerpt(reference.subject)}"
                raise InvalidDataError(RejectionCause.UNKNOWN_SCHEMA_ID, f"{detail}, which the schema references")
            _parse_response(registry, referenced_response, named_schemas, visited_references)
    return parse_schema(json.loads(response.schema, object_hook=_remove_default), named_schemas)


def _remove_default(declaration: dict[str, object]) -> dict[str, object]:
    """Remove "default": reading needs none, and registries hold schemas with invalid ones, which fastavro refuses."""
    declaration.pop("default", None)
    return declaration


class _SchemaInliner:
    """Builds AvroTypes, and refuses schemas under which a few bytes could overflow fastavro's stack or loop forever."""

    def __init__(self, named_schemas: NamedSchemas) -> None:
        self._named_schemas = named_schemas
        self._node_count = 0

    def inline_type(self, schema: Schema, enclosing_names: tuple[str, ...] = ()) -> AvroType:
        """Convert `schema`, which is inside the records with `enclosing_names`."""
        self._node_count += 1 + (len(schema.get("symbols", ())) if isinstance(schema, dict) else 0)
        if self._node_count > _MAX_SCHEMA_NODES:
            raise _create_schema_error(f"has over {_MAX_SCHEMA_NODES} types and symbols")
        if isinstance(schema, list):
            return AvroType("union", children=tuple(self.inline_type(branch, enclosing_names) for branch in schema))
        if isinstance(schema, str):
            if schema in enclosing_names:
                raise _create_schema_error(f"nests {format_excerpt(schema)} in itself")
            if schema in _PRIMITIVE_TYPES:
                return AvroType(schema)
            return self.inline_type(self._named_schemas[schema], enclosing_names)
        kind = schema["type"]
        if kind in ("record", "error"):
            enclosing_names = (*enclosing_names, schema["name"])
            fields = {column["name"]: self.inline_type(column["type"], enclosing_names) for column in schema["fields"]}
            if len(fields) < len(schema["fields"]) or not all(isinstance(name, str) for name in fields):
                raise TypeError("field names must be distinct strings")
            return AvroType("record", schema, fields)
        if kind not in _ITEM_ATTRIBUTES:
            return AvroType(kind, schema)
        item_type = self.inline_type(schema[_ITEM_ATTRIBUTES[kind]], enclosing_names)
        if kind == "array" and item_type.is_zero_length:
            raise _create_schema_error("has an array of empty items")
        return AvroType(kind, schema, children=(item_type,))


def _create_schema_error(reason: str) -> InvalidDataError:
    return InvalidDataError(RejectionCause.UNSUPPORTED_SCHEMA, f"the record's schema {reason}")
