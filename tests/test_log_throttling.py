import math

from streamrcf.log_throttling import LogThrottle


def test_key_is_logged_once_in_each_interval():
    throttle = LogThrottle(30, clock=iter([0, 29, 30, 31]).__next__)
    assert [throttle.should_log() for _ in range(4)] == [True, False, True, False]


def test_keys_are_independent():
    throttle = LogThrottle(math.inf)
    assert [throttle.should_log(key) for key in "aba"] == [True, True, False]
