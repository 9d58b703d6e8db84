"""The entity that the name of a series gives."""

import pytest

from streamrcf.grouping.identity import identify_series


@pytest.mark.parametrize(
    ("name", "entity", "host"),
    [
        ('cpu{host="web-1",service="shop"}', "shop", "web-1"),
        ('cpu{instance="web-1:9100",job="node",mode="idle"}', "web-1:9100", "web-1:9100"),
        ('cpu{instance="10.0.0.1:80",service="shop"}', "shop", ""),
        ('cpu{node="n1",pod="cart-api-7d9f8c6b5-xkcdz"}', "cart-api", ""),
        ('cpu{pod="kafka-0"}', "kafka", ""),
        ('requests:rate{job="shop"}', "shop", ""),
        ('load{host="7"}', "host 7", "host 7"),
        ('sales{method="card",shop="a",till="b"}', "shop=a, till=b", ""),
        ("web01.cpu", "web01", ""),
        ("queue_depth", "queue_depth", ""),
    ],
)
def test_entity_and_host(name, entity, host):
    identity = identify_series(name)
    assert (identity.entity, identity.host) == (entity, host)
