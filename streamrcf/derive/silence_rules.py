"""Which members have silence alerts of their own."""

from collections.abc import Set

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.detect.rules import RuleSet
from streamrcf.points import Series
from streamrcf.series_names import parse_series_name


class MemberSilenceRules(RuleSet):
    """The rules of `settings`, except that a series that a deploy replaces has no silence alert unless a rule asks.

    A series that is not scored never has one, even if earlier settings scored it. `unscored_names` adds those
    that their names alone do not show.
    """

    def __init__(self, settings: Settings, plan: DerivePlan, unscored_names: Set[str] = frozenset()) -> None:
        super().__init__(settings.detector, settings.rules)
        self._plan = plan
        self._unscored_names = unscored_names

    def is_silence_enabled(self, series_name: str) -> bool:
        is_scored = self._plan.is_derived(series_name) or self._plan.classify_series(Series(series_name)).is_scored
        if not is_scored or series_name in self._unscored_names:
            return False
        is_stated = any(
            "silence" in self.rules[index].model_fields_set for index in self.find_matching_rules(series_name)
        )
        if not is_stated and self._plan.is_replaceable(parse_series_name(series_name)[1]):
            return False
        return super().is_silence_enabled(series_name)
