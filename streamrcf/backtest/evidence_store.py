"""Collects the evidence of a backtest, which is scored series by series, and returns it in time order."""

from collections.abc import Iterator

import numpy as np

from streamrcf.files.workspace import Workspace
from streamrcf.grouping.buffer import WINDOW_MS
from streamrcf.grouping.evidence import NO_INCIDENT, Evidence, IncidentDetails

# About 20 MB.
_BATCH_ROW_COUNT = 262_144


class EvidenceStore:
    """The columns are in the table `evidence` of `workspace`, so they need not fit in memory."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._names: list[str] = []
        self._incidents: list[IncidentDetails] = []
        self._row_count = 0

    def add_evidence(self, evidence: Evidence) -> None:
        if not len(evidence):
            return
        columns = evidence.get_columns()
        columns["series_index"] = evidence.series_index + len(self._names)
        has_incident = evidence.incident_index != NO_INCIDENT
        columns["incident_index"] = evidence.incident_index + has_incident * len(self._incidents)
        self._workspace.connection.register("new_evidence", columns)
        statement = "INSERT INTO unsorted_evidence" if self._row_count else "CREATE TABLE unsorted_evidence AS"
        self._workspace.execute_sql(f"{statement} FROM new_evidence")
        self._workspace.connection.unregister("new_evidence")
        self._names += evidence.series
        self._incidents += evidence.incidents
        self._row_count += len(evidence)

    def iter_batches(self) -> Iterator[Evidence]:
        """Yield all evidence once, in batches of whole windows in time order."""
        workspace = self._workspace
        if self._row_count:
            workspace.execute_sql(
                "CREATE TABLE evidence AS FROM unsorted_evidence ORDER BY time_ms; DROP TABLE unsorted_evidence"
            )
        start_row = 0
        while start_row < self._row_count:
            last_row = min(start_row + _BATCH_ROW_COUNT, self._row_count) - 1
            last_ms = workspace.fetch_value(f"SELECT time_ms FROM evidence WHERE rowid = {last_row}", int)
            end_ms = (last_ms // WINDOW_MS + 1) * WINDOW_MS
            arrays = workspace.fetch_arrays(f"FROM evidence WHERE rowid >= {start_row} AND time_ms < {end_ms}")
            # DuckDB reads NaN as NULL, and returns that as a masked element.
            columns = {name: np.ma.filled(array, np.nan) for name, array in arrays.items()}
            batch = Evidence.from_columns(self._names, self._incidents, **columns).take(slice(None))
            start_row += len(batch)
            yield batch
