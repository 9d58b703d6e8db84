"""The retry policy of outgoing HTTP requests: exponential backoff, or longer if the server's Retry-After says so."""

import logging
import math

import tenacity

from streamrcf.errors import StreamrcfError

log = logging.getLogger(__name__)

# A server that has recovered is tried again within this time.
MAX_RETRY_DELAY_S = 30
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=MAX_RETRY_DELAY_S)


class RetriableHttpError(StreamrcfError):
    """A request failed, and may succeed later. `message` is logged, and `retry_after` is the response's header."""

    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.retry_after_s = int(retry_after) if retry_after.isdecimal() else 0


def create_retry_policy(max_retry_after_s: float, timeout_s: float = math.inf) -> tenacity.AsyncRetrying:
    """Return a policy that retries RetriableHttpError for `timeout_s`, and caps Retry-After at `max_retry_after_s`."""

    def compute_delay_s(state: tenacity.RetryCallState) -> float:
        return max(_BACKOFF(state), min(_get_last_error(state).retry_after_s, max_retry_after_s))

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(RetriableHttpError),
        wait=compute_delay_s,
        stop=tenacity.stop_after_delay(timeout_s),
        before_sleep=_log_retry,
        reraise=True,
    )


def _get_last_error(state: tenacity.RetryCallState) -> RetriableHttpError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, RetriableHttpError)
    return error


def _log_retry(state: tenacity.RetryCallState) -> None:
    log.warning("%s; retrying in %.1f s", _get_last_error(state), state.upcoming_sleep)
