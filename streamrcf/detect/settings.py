"""The settings classes under the module path that detector pickles of format 1 contain."""

from streamrcf.config.detector import DetectorSettings, Maintenance, Rule

__all__ = ["DetectorSettings", "Maintenance", "Rule"]
