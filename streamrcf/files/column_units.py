"""The units of numbers as spreadsheets and dashboards display them: 12%, $5.20, 17 ms."""

from streamrcf.files.workspace import Workspace

# A word is a unit only after a space, since 5G and 1st are not quantities.
_QUANTITY_REGEX = r"[-+(]?([$€£¥]?) ?-?\d[\d., ]*?(?: ?([%$€£¥]|°[CF])| ([A-Za-zµμ/]+))?\)?"
_SAMPLE_ROW_COUNT = 50
# Grafana selects a unit for each cell, so the spikes of a column have a larger unit than its other values.
_COUNT_SCALE = {"": 1, "K": 10**3, "Mil": 10**6, "Bil": 10**9, "Tri": 10**12}
_SECONDS_BY_WORD = {"s": 1, "min": 60, "mins": 60, "hour": 3600, "hours": 3600, "day": 86400, "days": 86400}
_DURATION_SCALE = {"ns": 1, "µs": 10**3, "μs": 10**3, "ms": 10**6} | {
    word: seconds * 10**9 for word, seconds in _SECONDS_BY_WORD.items()
}
_DECIMAL_PREFIXES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_BINARY_PREFIXES = {"": 1, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}
_DATA_SCALES = [
    {prefix + unit: factor for prefix, factor in prefixes.items()}
    for unit in ("B", "b", "B/s", "b/s")
    for prefixes in (_DECIMAL_PREFIXES, _BINARY_PREFIXES)
]


def find_column_units(workspace: Workspace) -> dict[int, list[str]]:
    """Return, by position in `cells`, all units of each column with a unit in its first rows or a cell like "1.2 K".

    The unit of a number without one is "".
    """
    unit_sql = rf"""CASE WHEN regexp_full_match(text, '{_QUANTITY_REGEX}')
        THEN regexp_replace(text, '^{_QUANTITY_REGEX}$', '\1\2\3') END"""
    select_cells = "SELECT unnest(fields) AS text, generate_subscripts(fields, 1) AS position"
    has_count_suffix_sql = " OR ".join(f"ends_with(text, ' {suffix}')" for suffix in _COUNT_SCALE if suffix)
    positions = workspace.fetch_column(
        f"""SELECT position FROM ({select_cells} FROM (FROM cells LIMIT {_SAMPLE_ROW_COUNT})) WHERE {unit_sql} != ''
        UNION SELECT position FROM ({select_cells} FROM cells) WHERE {has_count_suffix_sql}""",
        int,
    )
    if not positions:
        return {}
    query = f"""SELECT position, list(unit ORDER BY unit) FROM (
        SELECT DISTINCT position, {unit_sql} AS unit FROM (
            SELECT unnest(list_select(fields, {positions})) AS text, unnest({positions}) AS position
            FROM cells WHERE row_error IS NULL))
        WHERE unit NOT NULL GROUP BY position"""
    return dict(workspace.fetch_rows(query, tuple[int, list[str]]))


def compute_unit_factors(units: list[str]) -> dict[str, float]:
    """Return each of `units` as a multiple of the smallest, which comes first, or {} if they have no common scale."""
    if len(units) == 1:
        return {units[0]: 1}
    for scale in (_COUNT_SCALE, _DURATION_SCALE, *_DATA_SCALES):
        if units and set(units) <= set(scale):
            sorted_units = sorted(units, key=scale.__getitem__)
            return {unit: scale[unit] / scale[sorted_units[0]] for unit in sorted_units}
    return {}
