"""What the name of a series says about where it is measured and what it measures."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from streamrcf.derive.plan import SIGNAL_SUFFIXES
from streamrcf.series_names import parse_series_name

# The conventions of Prometheus, OpenTelemetry, Telegraf and Kubernetes, each in order of preference.
_SERVICE_LABELS = (
    "service",
    "service.name",
    "service_name",
    "app",
    "application",
    "app_kubernetes_io_name",
    "k8s.deployment.name",
    "k8s.statefulset.name",
    "deployment",
    "workload",
)
_HOST_LABELS = ("host", "hostname", "host.name", "node", "k8s.node.name", "server", "machine", "vm")
_POD_LABELS = ("pod", "k8s.pod.name", "k8s_pod_name", "pod_name", "kubernetes_pod_name")
# Labels whose value changes at each deploy.
_EPHEMERAL_LABELS = frozenset(
    (*_POD_LABELS, "container_id", "container.id", "service.instance.id", "service_instance_id", "process.pid")
)
# Labels that divide a metric. Equal values do not mean that two series have the same location.
_DIMENSION_LABEL_PATTERN = re.compile(
    r"(.*[._])?(le|gt|quantile|code|status|method|verb|mode|cpu|core|device|interface|mountpoint|fstype|state"
    r"|direction|result|outcome|level|type|version|unit)"
)
# The suffixes that Kubernetes adds to a workload's name: hashes, which have a digit or no vowel, and ordinals.
_POD_SUFFIX_PATTERN = re.compile(r"(-([a-z]*\d[a-z\d]*|[b-df-hj-np-tv-xz]{5,10})){1,2}$")
_KEY_BYTES = 8
# Holds a storm of 100,000 series, each of whose names is needed several times, in about 100 MB.
_CACHE_SIZE = 131_072


class SeriesIdentity(NamedTuple):
    """The location of a series. A field that the labels do not give is empty."""

    # A hash of the name, never negative.
    key: int
    metric: str
    # What a page is about: the service, else the pod's workload, the host, the job, or all locating labels.
    entity: str
    # The service or job, of which a host can be one instance.
    service: str
    # Empty for a series of a pod, whose end says nothing about its host.
    host: str
    # The labels, as "key=value", that locate the series and outlast a deploy.
    locations: tuple[str, ...]
    # The pod or process.
    instance: str
    is_derived: bool
    # Whether a label such as `code` or `cpu` selects a part of the metric.
    has_dimensions: bool

    @property
    def site(self) -> str:
        """Identifies the series that are measured at the same location and by the same instance."""
        return "\0".join((self.entity, self.instance, str(self.is_derived), *self.locations))


@lru_cache(_CACHE_SIZE)
def identify_series(name: str, group_by: tuple[str, ...] = ()) -> SeriesIdentity:
    """Return the identity of the series `name`. The labels `group_by` name its service in preference to all others."""
    metric, labels = parse_series_name(name)
    service = _get_first_value(labels, (*group_by, *_SERVICE_LABELS))
    ephemeral_keys = labels.keys() & _EPHEMERAL_LABELS
    if (service or ephemeral_keys) and "instance" in labels:
        # The address of a replica, where otherwise it is that of a host.
        ephemeral_keys.add("instance")
    stable_labels = {key: value for key, value in labels.items() if key in group_by or key not in ephemeral_keys}
    locations = tuple(
        f"{key}={value}"
        for key, value in stable_labels.items()
        if key in group_by or not _DIMENSION_LABEL_PATTERN.fullmatch(key)
    )
    host = _get_first_value(stable_labels, (*_HOST_LABELS, "instance"))
    workload = _POD_SUFFIX_PATTERN.sub("", _get_first_value(labels, _POD_LABELS))
    job = labels.get("job", "")
    # A name such as web01.cpu, as Graphite and `score --separate` write it, begins with its location.
    entity = service or workload or host or job or ", ".join(locations) or metric.rpartition(".")[0] or metric
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=_KEY_BYTES).digest()
    return SeriesIdentity(
        key=int.from_bytes(digest) >> 1,
        metric=metric,
        entity=entity,
        service=service or job,
        host="" if ephemeral_keys else host,
        locations=locations,
        instance=",".join(labels[key] for key in sorted(ephemeral_keys)),
        is_derived=metric.endswith(SIGNAL_SUFFIXES),
        has_dimensions=len(locations) < len(stable_labels),
    )


def is_host_location(location: str) -> bool:
    """Return True if the element `location` of `SeriesIdentity.locations` names a host."""
    return location.partition("=")[0] in _HOST_LABELS


def _get_first_value(labels: Mapping[str, str], keys: Iterable[str]) -> str:
    """Return the value of the first of `keys` that is in `labels`. A number alone names nothing, so it gets its key."""
    for key in keys:
        if value := labels.get(key):
            return f"{key} {value}" if value.isdigit() else value
    return ""
