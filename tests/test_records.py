"""Record ids and the JSON encoder."""

import json
import subprocess
import sys

import numpy as np
import pytest

from streamrcf.records import compute_record_id, encode_json


@pytest.mark.parametrize(
    "other", [("b", 1, 0, "score"), ("a", 2, 0, "score"), ("a", 1, 1, "score"), ("a", 1, 0, "firing")]
)
def test_id_depends_on_series_time_rank_and_type(other):
    assert compute_record_id(*other) != compute_record_id("a", 1, 0, "score")


def test_encoder_converts_numpy_values():
    data = {"float32": np.float32([0.1, np.nan]), "matrix": np.eye(2, dtype=bool)[:, ::-1], "scalar": np.int64(3)}
    expected = {"float32": [0.1, None], "matrix": [[False, True], [True, False]], "scalar": 3}
    assert json.loads(encode_json(data)) == expected


def test_encoder_refuses_other_objects():
    with pytest.raises(TypeError):
        encode_json({1, 2})


def test_import_does_not_load_numba():
    program = "import sys, streamrcf.records; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
