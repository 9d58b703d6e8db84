"""Recognition of HTTP and gRPC status labels."""

import re
from collections.abc import Mapping
from typing import NamedTuple

# Label names are compared in lower case, with underscores in place of dots.
_HTTP_LABELS = frozenset(
    {
        "code",
        "status",
        "status_code",
        "statuscode",
        "response_code",
        "http_code",
        "http_status",
        "http_status_code",
        "http_response_status_code",
    }
)
_GRPC_LABELS = frozenset(
    {"grpc_code", "grpc_status", "grpc_status_code", "rpc_grpc_status_code", "grpc_response_status"}
)
# These vary with the status. If they stayed, the errors would form a family of their own, with a ratio of 1.
_STATUS_DETAIL_LABELS = frozenset({"error", "error_type", "exception", "outcome", "response_flags"})
_HTTP_STATUS_PATTERN = re.compile(r"[1-5](\d\d|xx|XX)", re.ASCII)
# The codes that are the server's fault, by number and by name.
_GRPC_ERRORS = frozenset(
    {"2", "4", "12", "13", "14", "15"}
    | {"unknown", "deadlineexceeded", "unimplemented", "internal", "unavailable", "dataloss"}
)


class RequestStatus(NamedTuple):
    # The labels that describe the status.
    label_names: frozenset[str]
    is_error: bool


def find_request_status(labels: Mapping[str, str]) -> RequestStatus | None:
    """Return the status that `labels` have, if any. An error is HTTP 5xx, or a gRPC code that the server causes."""
    label_names = set()
    error_flags = []
    for name, value in labels.items():
        normalized_name = name.lower().replace(".", "_")
        if normalized_name in _GRPC_LABELS:
            error_flags.append(value.lower().replace("_", "") in _GRPC_ERRORS)
        elif normalized_name in _HTTP_LABELS and _HTTP_STATUS_PATTERN.fullmatch(value):
            error_flags.append(value.startswith("5"))
        elif normalized_name not in _STATUS_DETAIL_LABELS:
            continue
        label_names.add(name)
    return RequestStatus(frozenset(label_names), any(error_flags)) if error_flags else None
