"""The supported subset of PromQL, as an immutable syntax tree."""

import re
from dataclasses import dataclass
from datetime import timedelta

import promql_parser
from promql_parser import AggModifierType, LabelModifierType, MatchOp, VectorMatchCardinality

from streamrcf.time_units import to_milliseconds

METRIC_NAME_LABEL = "__name__"
_AGGREGATIONS = ("sum", "avg", "min", "max", "count")
_ARITHMETIC_OPERATORS = ("+", "-", "*", "/", "%", "^")
_RANGE_FUNCTIONS = ("rate", "increase")
# Each member stores one number for each interval of its range.
_MAX_RANGE = timedelta(days=1)
# With the length limit, this keeps the recursion of the parser and of the evaluation shallow.
_MAX_DEPTH = 32
_MAX_LENGTH = 2000


@dataclass(frozen=True)
class LabelMatcher:
    label: str
    # Must match the whole value. An absent label has the value "".
    pattern: re.Pattern[str]
    is_negated: bool


@dataclass(frozen=True)
class LabelFilter:
    """Keeps only `labels`, as `by` and `on` do, or if `is_exclusion` all others, as `without` and `ignoring` do."""

    labels: frozenset[str]
    is_exclusion: bool

    def is_kept(self, label: str) -> bool:
        return (label in self.labels) != self.is_exclusion


@dataclass(frozen=True)
class Selector:
    """The latest values of the matching series, or with a `function`, their rate or increase over `range_ms`."""

    matchers: tuple[LabelMatcher, ...]
    function: str | None = None
    range_ms: int = 0


@dataclass(frozen=True)
class Aggregation:
    operator: str
    operand: "Expression"
    grouping: LabelFilter


@dataclass(frozen=True)
class Arithmetic:
    operator: str
    left: "Expression"
    right: "Expression"
    matching: LabelFilter


@dataclass(frozen=True)
class HistogramQuantile:
    quantile: float
    operand: "Expression"


Expression = float | Selector | Aggregation | Arithmetic | HistogramQuantile
ALL_LABELS = LabelFilter(frozenset(), is_exclusion=True)


def parse_expression(text: str) -> Expression:
    """Return the tree of `text`. Raises ValueError that names the first construct that is not supported."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the expression is over {_MAX_LENGTH} characters")
    try:
        parsed = promql_parser.parse(text)
    except ValueError as error:
        raise ValueError(f"not valid PromQL: {error}") from None
    expression = _convert_node(parsed, depth=0)
    if not list_selectors(expression):
        raise ValueError("the expression selects no series")
    return expression


def list_nodes(expression: Expression) -> list[Expression]:
    """Return `expression` and all nodes below it."""
    match expression:
        case Aggregation(operand=operand) | HistogramQuantile(operand=operand):
            return [expression, *list_nodes(operand)]
        case Arithmetic(left=left, right=right):
            return [expression, *list_nodes(left), *list_nodes(right)]
    return [expression]


def list_selectors(expression: Expression) -> list[Selector]:
    """Return the distinct selectors of `expression`, from left to right."""
    return list(dict.fromkeys(node for node in list_nodes(expression) if isinstance(node, Selector)))


def _convert_node(node: promql_parser.Expr, depth: int) -> Expression:
    if depth > _MAX_DEPTH:
        raise ValueError(f"the expression is nested over {_MAX_DEPTH} levels deep")
    match node:
        case promql_parser.NumberLiteral():
            return node.val
        case promql_parser.ParenExpr():
            return _convert_node(node.expr, depth + 1)
        case promql_parser.UnaryExpr():
            return Arithmetic("*", -1.0, _convert_node(node.expr, depth + 1), ALL_LABELS)
        case promql_parser.VectorSelector():
            return Selector(_convert_matchers(node))
        case promql_parser.AggregateExpr():
            return _convert_aggregation(node, depth + 1)
        case promql_parser.BinaryExpr():
            return _convert_arithmetic(node, depth + 1)
        case promql_parser.Call():
            return _convert_call(node, depth + 1)
        case promql_parser.SubqueryExpr():
            raise _create_unsupported_error("a subquery")
        case promql_parser.MatrixSelector():
            raise _create_unsupported_error("a range outside rate and increase")
    raise _create_unsupported_error("a string")


def _convert_matchers(node: promql_parser.VectorSelector) -> tuple[LabelMatcher, ...]:
    if node.offset is not None:
        raise _create_unsupported_error("the modifier offset")
    if node.at is not None:
        raise _create_unsupported_error("the modifier @")
    if node.matchers.or_matchers:
        raise _create_unsupported_error("or between label matchers")
    matchers = [LabelMatcher(METRIC_NAME_LABEL, re.compile(re.escape(node.name)), False)] if node.name else []
    for matcher in node.matchers.matchers:
        is_regex = matcher.op in (MatchOp.Re, MatchOp.NotRe)
        pattern = _compile_regex(matcher.value) if is_regex else re.compile(re.escape(matcher.value))
        matchers.append(LabelMatcher(matcher.name, pattern, matcher.op in (MatchOp.NotEqual, MatchOp.NotRe)))
    return tuple(matchers)


def _compile_regex(pattern: str) -> re.Pattern[str]:
    # Python would read [[:alpha:]] as a set of six characters followed by a bracket.
    if re.search(r"\[:\^?[a-z]+:\]", pattern):
        raise _create_unsupported_error(f"the POSIX character class in {pattern!r}")
    try:
        return re.compile(pattern, re.DOTALL | re.ASCII)
    except re.error as error:
        raise _create_unsupported_error(f"the regular expression {pattern!r} ({error})") from None


def _convert_aggregation(node: promql_parser.AggregateExpr, depth: int) -> Aggregation:
    if str(node.op) not in _AGGREGATIONS:
        raise _create_unsupported_error(f"the aggregation {node.op}")
    grouping = LabelFilter(frozenset(), is_exclusion=False)
    if node.modifier:
        grouping = LabelFilter(frozenset(node.modifier.labels), node.modifier.type == AggModifierType.Without)
    return Aggregation(str(node.op), _convert_node(node.expr, depth), grouping)


def _convert_arithmetic(node: promql_parser.BinaryExpr, depth: int) -> Arithmetic:
    if str(node.op) not in _ARITHMETIC_OPERATORS:
        raise _create_unsupported_error(f"the operator {node.op}")
    matching = ALL_LABELS
    if modifier := node.modifier:
        if modifier.card != VectorMatchCardinality.OneToOne:
            is_left = modifier.card == VectorMatchCardinality.ManyToOne
            raise _create_unsupported_error(f"the modifier {'group_left' if is_left else 'group_right'}")
        if modifier.fill_values.lhs is not None or modifier.fill_values.rhs is not None:
            raise _create_unsupported_error("the modifier fill")
        if modifier.matching:
            is_exclusion = modifier.matching.type == LabelModifierType.Exclude
            matching = LabelFilter(frozenset(modifier.matching.labels), is_exclusion)
    return Arithmetic(str(node.op), _convert_node(node.lhs, depth), _convert_node(node.rhs, depth), matching)


def _convert_call(node: promql_parser.Call, depth: int) -> Selector | HistogramQuantile:
    name = node.func.name
    if name in _RANGE_FUNCTIONS:
        (argument,) = node.args
        while isinstance(argument, promql_parser.ParenExpr):
            argument = argument.expr
        if not isinstance(argument, promql_parser.MatrixSelector):
            raise _create_unsupported_error("a subquery")
        if argument.range > _MAX_RANGE:
            raise _create_unsupported_error(f"a range over {promql_parser.display_duration(_MAX_RANGE)}")
        return Selector(_convert_matchers(argument.vector_selector), name, to_milliseconds(argument.range))
    if name != "histogram_quantile":
        raise _create_unsupported_error(f"the function {name}")
    quantile, operand = (_convert_node(argument, depth) for argument in node.args)
    if not (isinstance(quantile, float) and 0 <= quantile <= 1):
        raise ValueError("the first argument of histogram_quantile must be a number from 0 to 1")
    return HistogramQuantile(quantile, operand)


def _create_unsupported_error(construct: str) -> ValueError:
    return ValueError(f"{construct} is not supported; docs/derive.md lists the supported PromQL")
