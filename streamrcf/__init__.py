"""Anomaly detection for metrics in Kafka, with robust random cut forests."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamrcf.detect.detector import Detector
    from streamrcf.estimators.isolation import IsolationForest
    from streamrcf.estimators.random_cut import RandomCutForest
    from streamrcf.forest.streaming import StreamingForest
    from streamrcf.plugin import attach

__all__ = ["Detector", "IsolationForest", "RandomCutForest", "StreamingForest", "attach"]

# Each is imported on first use, so that the CLI starts without numba and the worker runs without scikit-learn.
_MODULE_BY_NAME = {
    "StreamingForest": "streamrcf.forest.streaming",
    "Detector": "streamrcf.detect.detector",
    "RandomCutForest": "streamrcf.estimators.random_cut",
    "IsolationForest": "streamrcf.estimators.isolation",
    "attach": "streamrcf.plugin",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'streamrcf' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
