"""Any change to what the model learns needs a new MODEL_VERSION, or stored series would continue wrongly.

After raising it, record the new file, and never edit an existing one:

    python tests/detect/golden_stream.py > tests/detect/stored/golden-model-VERSION.json
"""

import json
from pathlib import Path

from streamrcf.detect.model.pipeline import MODEL_VERSION
from tests.detect.golden_stream import compute_digests


def test_output_matches_golden_digests_of_model_version():
    path = Path(__file__).with_name("stored") / f"golden-model-{MODEL_VERSION}.json"
    assert path.exists(), f"model version {MODEL_VERSION} has no golden digests; see the docstring of this file"
    assert compute_digests() == json.loads(path.read_text()), "the output changed: raise MODEL_VERSION"
