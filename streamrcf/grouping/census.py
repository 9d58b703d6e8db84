"""Counts the series of the fleet by site, and finds the services and hosts that have gone silent."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from streamrcf.derive.plan import MAX, RATE
from streamrcf.grouping.evidence import CENSUS_PERIOD_MS, EvidenceRow
from streamrcf.grouping.identity import SeriesIdentity, is_host_location
from streamrcf.grouping.state import Site
from streamrcf.time_units import MINUTE_MS

# About 5 MB. The series of further sites only count towards the size of the fleet.
MAX_SITE_COUNT = 25_000
_OVERFLOW_SITE_KEY = ""
# In census periods or intervals: a site with no row for this long is removed.
_EXPIRY_PERIODS = 2.5
# The share of silent series that makes a site, host or service silent. The rest can be irregular or have a rule.
_MIN_SILENT_SHARE = 0.75
# An entity that no label names as a service or host needs this many series, since one customer or sensor often stops.
_MIN_UNNAMED_SERIES_COUNT = 3
# A deploy takes about this long. A site that went silent earlier is retired, and one that appeared since replaces one.
_DEPLOY_MS = 20 * MINUTE_MS
# A label explains an outage if at least this share of the entities that have it are affected.
_MIN_AFFECTED_SHARE = 0.5
# A family of derived series has one with either suffix, and one silence alert, so it counts as one series.
_FAMILY_SUFFIXES = (RATE, MAX)


@dataclass(frozen=True)
class _FleetSummary:
    series_count: int
    entity_count: int
    entity_counts_by_location: Counter[str]
    derived_entities: set[str]
    # The jobs whose instances are entities of their own.
    jobs_with_hosts: set[str]


class Census:
    """Updates `sites` in place."""

    def __init__(self, sites: dict[str, Site]) -> None:
        self._sites = sites
        self._summary: _FleetSummary | None = None

    @property
    def series_count(self) -> int:
        """The number of series that report, or of families of derived series if those are more."""
        return self._get_summary().series_count

    def has_derived_series(self, entity: str) -> bool:
        return entity in self._get_summary().derived_entities

    def has_hosts(self, entity: str) -> bool:
        return entity in self._get_summary().jobs_with_hosts

    def is_common_cause(self, location: str, affected_count: int) -> bool:
        """Return True if the label `location` explains why `affected_count` entities that have it deviate at once."""
        summary = self._get_summary()
        entity_count = summary.entity_counts_by_location[location]
        if affected_count <= 1 or entity_count == summary.entity_count:
            return False
        return is_host_location(location) or affected_count >= _MIN_AFFECTED_SHARE * entity_count

    def count_series(self, identity: SeriesIdentity, row: EvidenceRow, elapsed_ms: int) -> None:
        """Count the census `row` of the series `identity`."""
        if identity.is_derived and not identity.metric.endswith(_FAMILY_SUFFIXES):
            return
        site = self._get_site(identity, elapsed_ms)
        previous_series_count = site.series_count
        period = row.time_ms // CENSUS_PERIOD_MS
        if period != site.period:
            site.period = period
            site.previous_count = site.current_count
            site.current_count = 0
        site.current_count += 1
        lifetime_ms = int(_EXPIRY_PERIODS * max(CENSUS_PERIOD_MS, row.interval_ms))
        site.expiry_elapsed_ms = max(site.expiry_elapsed_ms, elapsed_ms + lifetime_ms)
        if site.series_count != previous_series_count:
            self._summary = None

    def count_silence(self, identity: SeriesIdentity, is_silent: bool, elapsed_ms: int) -> None:
        """Record that the series `identity` has gone silent, or that its silence has ended."""
        if is_silent:
            site = self._get_site(identity, elapsed_ms)
            site.silent_count += 1
            site.last_silence_elapsed_ms = elapsed_ms
            site.expiry_elapsed_ms = max(site.expiry_elapsed_ms, elapsed_ms + CENSUS_PERIOD_MS)
        elif known_site := self._sites.get(identity.site):
            known_site.silent_count = max(known_site.silent_count - 1, 0)
        self._summary = None

    def remove_expired_sites(self, elapsed_ms: int) -> None:
        for key in [key for key, site in self._sites.items() if site.expiry_elapsed_ms < elapsed_ms]:
            del self._sites[key]
            self._summary = None

    def find_silent_scopes(self, scopes: Collection[str], elapsed_ms: int) -> set[str]:
        """Return those of the entities and hosts `scopes` that have gone silent and have not been replaced.

        Derived and other series are judged apart, since only one of a derived series and its members has the alert.
        """
        recent_ms = elapsed_ms - _DEPLOY_MS
        sites_by_scope = defaultdict(list)
        # For each service: the hosts that have just appeared, less those that have just gone silent.
        host_balances: Counter[str] = Counter()
        for site in self._sites.values():
            is_silent = _is_site_silent(site)
            if is_silent and site.last_silence_elapsed_ms < recent_ms:
                continue
            if site.service and site.host:
                host_balances[site.service] += -1 if is_silent else site.created_elapsed_ms > max(recent_ms, 0)
            for scope in {site.entity, site.host}:
                if scope and scope in scopes:
                    sites_by_scope[scope, site.is_derived].append(site)
        return {
            scope
            for (scope, _), sites in sites_by_scope.items()
            if _is_scope_silent(sites)
            and not all(site.service and site.host == scope and host_balances[site.service] >= 0 for site in sites)
        }

    def _get_site(self, identity: SeriesIdentity, elapsed_ms: int) -> Site:
        key = identity.site
        if key not in self._sites:
            self._summary = None
            if len(self._sites) >= MAX_SITE_COUNT:
                return self._sites.setdefault(_OVERFLOW_SITE_KEY, Site("", "", "", (), False, False, elapsed_ms))
            self._sites[key] = Site(
                entity=identity.entity,
                service=identity.service,
                host=identity.host,
                locations=identity.locations,
                is_ephemeral=bool(identity.instance),
                is_derived=identity.is_derived,
                created_elapsed_ms=elapsed_ms,
            )
        return self._sites[key]

    def _get_summary(self) -> _FleetSummary:
        if self._summary is None:
            sites = self._sites.values()
            pairs = {(location, site.entity) for site in sites for location in site.locations}
            counts: Counter[bool] = Counter()
            for site in sites:
                counts[site.is_derived] += 0 if _is_site_silent(site) else site.series_count
            self._summary = _FleetSummary(
                series_count=max(counts.values(), default=0),
                entity_count=len({site.entity for site in sites}),
                entity_counts_by_location=Counter(location for location, _ in pairs),
                derived_entities={site.entity for site in sites if site.is_derived},
                jobs_with_hosts={site.service for site in sites if site.host == site.entity},
            )
        return self._summary


def _is_site_silent(site: Site) -> bool:
    return site.silent_count > 0 and site.silent_count >= _MIN_SILENT_SHARE * site.series_count


def _is_scope_silent(sites: list[Site]) -> bool:
    """Return True if the service or host that has `sites` has stopped. After a scale-down, a pod still reports."""
    if any(site.is_ephemeral and not _is_site_silent(site) for site in sites):
        return False
    silent_count = sum(site.silent_count for site in sites)
    if silent_count < _MIN_SILENT_SHARE * sum(site.series_count for site in sites):
        return False
    if any(site.service or site.host or site.is_derived for site in sites):
        return True
    # A single pod of no service can be a finished job, or have a successor whose name is not recognized.
    return len(sites) > 1 if all(site.is_ephemeral for site in sites) else silent_count >= _MIN_UNNAMED_SERIES_COUNT
