"""Resolution of the settings that apply to a series, from the [detector] section and the matching rules."""

from collections.abc import Iterable, Iterator, Sequence

from streamrcf.config.detector import DetectorSettings, Rule
from streamrcf.detect.calendar import (
    build_maintenance_table,
    find_clock_changes,
    find_holidays,
    is_in_maintenance,
    to_local_time,
)
from streamrcf.points import Series
from streamrcf.series_names import compile_name_matcher


class ResolvedSettings:
    """The [detector] settings overridden by `rules`. All series that match the same rules share one instance."""

    def __init__(self, base_settings: DetectorSettings, rules: Sequence[Rule]) -> None:
        fields: dict[str, object] = {**dict(base_settings), "match": "*"}
        for rule in rules:
            fields |= {name: getattr(rule, name) for name in rule.model_fields_set}
        fields["maintenance"] = [window for rule in rules for window in rule.maintenance]
        self.settings = Rule.model_validate(fields)
        self.clock_changes = find_clock_changes(self.settings.time_zone)
        self.holidays = find_holidays(self.settings.holidays)
        self.maintenance_windows = build_maintenance_table(self.settings.maintenance)


class RuleSet:
    """The [detector] settings and the [[rules]], in the order in which they apply."""

    def __init__(self, settings: DetectorSettings, rules: Sequence[Rule] = ()) -> None:
        self.settings = settings
        self.rules = tuple(rules)
        self._matchers = [compile_name_matcher(rule.match) for rule in self.rules]
        self._resolved_by_rule_indices: dict[tuple[int, ...], ResolvedSettings] = {}

    def find_matching_rules(self, series_name: str) -> tuple[int, ...]:
        """Return the indices of the rules that match `series_name`."""
        return tuple([index for index, is_match in enumerate(self._matchers) if is_match(series_name)])

    def resolve_settings(self, series_name: str) -> ResolvedSettings:
        """Return the settings that apply to `series_name`."""
        rule_indices = self.find_matching_rules(series_name)
        if rule_indices not in self._resolved_by_rule_indices:
            rules = [self.rules[index] for index in rule_indices]
            self._resolved_by_rule_indices[rule_indices] = ResolvedSettings(self.settings, rules)
        return self._resolved_by_rule_indices[rule_indices]

    def is_silence_enabled(self, series_name: str) -> bool:
        """Return True if the rules allow silence alerts for `series_name`."""
        return self.resolve_settings(series_name).settings.silence

    def is_in_maintenance(self, series_name: str, time_ms: int) -> bool:
        """Return True if the Unix time `time_ms` lies in a maintenance window of `series_name`."""
        resolved = self.resolve_settings(series_name)
        local_ms = to_local_time(resolved.clock_changes, time_ms)
        return bool(is_in_maintenance(resolved.maintenance_windows, time_ms, local_ms))


def find_rule_warnings(rule_set: RuleSet, observed_series: Iterable[Series]) -> Iterator[str]:
    """Yield a warning for each rule that matches none of `observed_series`."""
    unused_rule_indices = set(range(len(rule_set.rules)))
    for series in observed_series:
        unused_rule_indices.difference_update(rule_set.find_matching_rules(series.name))
    for index in sorted(unused_rule_indices):
        yield f"the rule for {rule_set.rules[index].match!r} matches none of these series"
