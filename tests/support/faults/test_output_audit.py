"""The audit detects each violation of the guarantee, so that a fault test that passes is evidence."""

import orjson
import pytest

from tests.support.faults.output_audit import DataLoss, OutputAudit

EVENT = orjson.dumps({"series": "s", "timestamp": 60, "value": 1})
SCORE = {"id": "a", "series": "s", "timestamp": "1970-01-01T00:01:00Z", "score": 1}
LOSS = DataLoss("lost_to_retention", "input", 0, range(5, 9))
LOSS_REPORT = {"id": "b", "cause": "lost_to_retention", "topic": "input", "partition": 0, "offset": 5, "records": 4}


def run_audit(scores=(SCORE,), reports=(LOSS_REPORT,), replayed_scores=(SCORE,), discarded_scores=()):
    audit = OutputAudit()
    audit.expect_output([EVENT])
    audit.injected_losses.append(LOSS)
    for score in scores:
        audit.add_output("scores", score)
    for report in reports:
        audit.add_output("rejected", report)
    no_output = {"alerts": [], "pages": [], "rejected": []}
    audit.assert_consistent({"scores": list(replayed_scores), **no_output}, {"scores": discarded_scores, **no_output})


def test_identical_duplicates_are_accepted():
    run_audit(scores=[SCORE, SCORE], reports=[LOSS_REPORT, LOSS_REPORT])


def test_output_of_lost_repartition_records_is_accepted():
    run_audit(replayed_scores=[], discarded_scores=[SCORE])


@pytest.mark.parametrize(
    ("violation", "expected_message"),
    [
        ({"scores": [], "replayed_scores": []}, "neither scored nor rejected"),
        ({"scores": [SCORE, SCORE | {"score": 2}]}, "differ from the replay"),
        ({"replayed_scores": [SCORE, SCORE | {"series": "t"}]}, "were not published"),
        ({"replayed_scores": [SCORE, SCORE]}, "more than once"),
        ({"reports": []}, "were not reported"),
        ({"reports": [LOSS_REPORT | {"records": 3}]}, "were not reported"),
        ({"reports": [LOSS_REPORT, LOSS_REPORT | {"offset": 9}]}, "did not occur"),
    ],
)
def test_violation_is_detected(violation, expected_message):
    with pytest.raises(AssertionError, match=expected_message):
        run_audit(**violation)
