"""Scores are bit-identical on any CPU. Each run needs its own process, because numba selects the CPU at import."""

import os
import subprocess
import sys
from pathlib import Path

PRINT_SCORE_DIGEST = """
import hashlib, numpy as np, streamrcf
points = np.random.default_rng(0).normal(0, 1, (500, 19))
scores = [streamrcf.StreamingForest(width, 70, 32, 128).update(points[:, :width]) for width in (3, 19)]
scores.append(streamrcf.RandomCutForest(5, 32, random_state=0).fit(points).anomaly_score(points))
print(hashlib.sha256(np.concatenate(scores)).hexdigest())
"""


def compute_score_digest(**variables):
    command = [sys.executable, "-c", PRINT_SCORE_DIGEST]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], env={**os.environ, **variables})


def test_generic_cpu_gives_identical_scores():
    assert compute_score_digest(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == compute_score_digest()
