"""The ways in which decoding fails."""

from streamrcf.formats.record_limits import MAX_ELEMENTS_PER_RECORD, MAX_POINTS_PER_RECORD
from streamrcf.rejection_causes import RejectionCause


class RejectionError(Exception):
    """A permanent failure, which becomes a rejection with `cause` and `detail`."""

    def __init__(self, cause: RejectionCause, detail: str) -> None:
        self.cause = cause
        self.detail = detail


class InvalidDataError(RejectionError):
    """A record, or one point of it, is invalid. A reader may catch it, reject that point and continue."""


class RecordLimitError(RejectionError):
    """A record exceeds a limit. Readers do not catch it, so the whole record is rejected."""


class TooManyPointsError(RecordLimitError):
    def __init__(self) -> None:
        super().__init__(RejectionCause.TOO_MANY_POINTS, f"the record has over {MAX_POINTS_PER_RECORD} points")


class TooManyElementsError(RecordLimitError):
    def __init__(self) -> None:
        detail = f"the record has over {MAX_ELEMENTS_PER_RECORD} elements (values, fields and nested objects)"
        super().__init__(RejectionCause.TOO_LARGE, detail)


class RegistryUnavailableError(Exception):
    """The schema registry did not respond. No record is invalid: decode the same records again later."""
