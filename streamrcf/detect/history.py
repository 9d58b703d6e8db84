"""The classes that pickles of format 1 name by this module path: those of a detector and of a result of `drain`."""

from streamrcf.detect.persistence.chunks import SeriesChange as Change
from streamrcf.detect.persistence.chunks import Snapshot

__all__ = ["Change", "Snapshot"]
