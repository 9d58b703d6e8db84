"""The PromQL that [[derive]] accepts."""

import re

import numpy as np
import pytest
from pydantic import ValidationError

from streamrcf.config.promql import parse_expression
from streamrcf.config.settings import Settings


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("irate(a[1m])", "the function irate is not supported"),
        ("topk(3, a)", "the aggregation topk is not supported"),
        ("a > 1", "the operator > is not supported"),
        ("a or b", "the operator or is not supported"),
        ("a / on (x) group_left b", "the modifier group_left is not supported"),
        ("rate(a[5m] offset 1h)", "the modifier offset is not supported"),
        ("a @ 100", "the modifier @ is not supported"),
        ("rate(a[5m:1m])", "a subquery is not supported"),
        ("a[5m]", "a range outside rate and increase is not supported"),
        ("rate(a[2d])", "a range over 1d is not supported"),
        ('a{b=~"[[:alpha:]]+"}', "the POSIX character class"),
        (r'a{b=~"\\pL"}', "the regular expression"),
        ("histogram_quantile(99, a)", "must be a number from 0 to 1"),
        ("1 + 1", "selects no series"),
        ("sum(", "not valid PromQL"),
        ("(" * 40 + "a" + ")" * 40, "nested over 32 levels"),
        ("a+" * 2000 + "a", "over 2000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_unsupported_expression_is_refused_by_name(expression, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        Settings(derive=[{"name": "x", "expr": expression}])


def test_rules_need_distinct_names():
    with pytest.raises(ValidationError, match="2 rules have the name x"):
        Settings(derive=[{"name": "x", "expr": "a"}, {"name": "x", "expr": "b"}])


def test_random_token_sequences_parse_or_raise_value_error():
    random = np.random.default_rng(0)
    tokens = ["a", "b{c='d'}", "1", "(", ")", "sum(", "rate(", "[1m]", "/", "-", " by (c) ", ",", "'s'", "NaN"]
    parsed_count = 0
    for _ in range(3000):
        try:
            parse_expression("".join(random.choice(tokens, random.integers(1, 6))))
        except ValueError:
            continue
        parsed_count += 1
    assert parsed_count > 100
