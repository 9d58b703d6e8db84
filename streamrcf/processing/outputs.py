"""The types of output of a partition's processor."""

from typing import NamedTuple

from streamrcf.detect.output.scores import Scores
from streamrcf.page_records import PageRecord
from streamrcf.processing.payloads import EvidenceReport
from streamrcf.processing.rejections import EncodedRejection, OmittedRejections
from streamrcf.records import AlertRecord


class AlertOutput(NamedTuple):
    record: AlertRecord


class PageOutput(NamedTuple):
    record: PageRecord


class OmittedScores(NamedTuple):
    """Scores that the settings exclude from publication."""

    score_count: int


class LearnedHistory(NamedTuple):
    """A step of a backfill. Nothing is published for it."""

    point_count: int


class StateLoss(NamedTuple):
    """A record of the changelog is missing or cannot be decoded, and the processor has continued without it."""

    detail: str


ProcessorOutput = (
    Scores
    | AlertOutput
    | PageOutput
    | EncodedRejection
    | EvidenceReport
    | OmittedScores
    | OmittedRejections
    | LearnedHistory
    | StateLoss
)
