"""Runs streamrcf beside a user's own Faust app.

The worker changes how its Faust app fetches and commits, so it runs in a child process and the host app is unaffected.
"""

import asyncio
import logging
import os
import pickle
import ssl
import time
from collections.abc import Mapping
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import SupportsFloat

import cloudpickle
import faust
import orjson
import tenacity
from faust.transport.drivers.aiokafka import credentials_to_aiokafka_auth, server_list

from streamrcf.config.input import TopicSettings
from streamrcf.config.loader import load_settings
from streamrcf.config.settings import Settings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.text_values import format_name_part
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.topics import TopicNames, TopicSpec, build_input_spec
from streamrcf.operating_system import check_operating_system
from streamrcf.series_names import format_series_name
from streamrcf.worker.runtime.child_process import start_worker_process
from streamrcf.worker.runtime.memory_limit import get_memory_budget_bytes

log = logging.getLogger(__name__)

_DEFAULT_KAFKA_PORT = 9092
# The worker repartitions its input, so this only limits how many workers decode it.
_INPUT_PARTITION_COUNT = 3
# The delay before a restart doubles up to this limit. A worker that ran for longer resets the delay.
_MAX_RESTART_DELAY_S = 60


class AnomalyClient:
    """The result of `attach`: sends points, and has Faust topics whose values are the worker's records as dicts."""

    def __init__(self, app: faust.App, settings: Settings) -> None:
        topic_names = TopicNames(settings.app_id)
        create_output_topic = partial(app.topic, key_serializer="raw", value_serializer="json")
        self.settings = settings
        self.pages = create_output_topic(topic_names.pages)
        self.alerts = create_output_topic(topic_names.alerts)
        self.scores = create_output_topic(topic_names.scores)
        self.rejected = create_output_topic(topic_names.rejected)
        self._input = app.topic(_get_input_topic(settings.app_id), key_serializer="raw", value_serializer="raw")
        self._input_topic_lock = asyncio.Lock()
        self._is_input_topic_checked = False

    async def send(
        self,
        series: str,
        value: float | Mapping[str, float],
        timestamp: datetime | float | None = None,
        labels: Mapping[str, object] | None = None,
    ) -> None:
        """Queue a point in the app's producer. `timestamp` is a datetime or Unix seconds, and defaults to now."""
        label_texts = {key: text for key, label in (labels or {}).items() if (text := format_name_part(label))}
        name = format_series_name(series, label_texts)
        if isinstance(timestamp, datetime):
            timestamp = timestamp.timestamp()
        event = {"series": name, "timestamp": time.time() if timestamp is None else timestamp, "value": value}
        if not self._is_input_topic_checked:
            await self._ensure_input_topic()
        await self._input.send(key=name.encode(), value=orjson.dumps(event, default=_convert_to_json_type))

    async def _ensure_input_topic(self) -> None:
        """An app that runs no worker may send first, and its producer would auto-create the topic with any settings."""
        async with self._input_topic_lock:
            if self._is_input_topic_checked:
                return
            spec = _build_input_topic_spec(self.settings.app_id)
            try:
                async with TopicProvisioner(self.settings) as provisioner:
                    await provisioner.ensure_topic(spec)
            except StreamrcfError as error:
                # The app's producer may still succeed: it has the client certificate, which cannot be copied.
                log.warning("Could not check that topic %s exists: %s", spec.name, error)
            self._is_input_topic_checked = True


def attach(app: faust.App, config: str | os.PathLike[str] | None = None, **settings: object) -> AnomalyClient:
    """Run a streamrcf worker whenever `app` runs as a Faust worker.

    Keywords are settings, with a dict for a section. They override STREAMRCF_* variables and the TOML file `config`.
    """
    check_operating_system("attach")
    worker_settings = _build_settings(app, Path(config) if config else None, settings)
    # A dependency starts before Faust's own services, so the topics exist when agents subscribe.
    app.add_dependency(_WorkerService(app, worker_settings))
    return AnomalyClient(app, worker_settings)


class _WorkerService(faust.Service):
    def __init__(self, app: faust.App, settings: Settings) -> None:
        super().__init__()
        self._app = app
        self._settings = settings
        self._supervisor: asyncio.Task[None] | None = None

    async def on_start(self) -> None:
        if self._app.producer_only or self._app.client_only:
            return
        # Faust's command line can change `appdir` until the app starts.
        data_directory = self._settings.data_dir or self._app.conf.appdir / "streamrcf"
        async with TopicProvisioner(self._settings) as provisioner:
            await provisioner.ensure_topic(_build_input_topic_spec(self._settings.app_id))
            await provisioner.prepare_topics()
        settings = self._settings.model_copy(update={"data_dir": data_directory})
        self._supervisor = asyncio.create_task(_supervise_worker(settings))

    async def on_stop(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor])


async def _supervise_worker(settings: Settings) -> None:
    """Restart the worker whenever it exits, until cancelled."""
    while True:
        await tenacity.AsyncRetrying(
            retry=tenacity.retry_if_result(lambda uptime_s: uptime_s <= _MAX_RESTART_DELAY_S),
            wait=tenacity.wait_exponential(max=_MAX_RESTART_DELAY_S),
        )(_run_worker_once, settings)


async def _run_worker_once(settings: Settings) -> float:
    """Run the worker until it exits, and return its uptime in seconds."""
    start_time_s = time.monotonic()
    try:
        async with start_worker_process(settings) as worker:
            log.error("The streamrcf worker exited with status %d; restarting it", await worker.wait())
    except OSError as error:
        log.error("The streamrcf worker did not start (%s); retrying", error)
    return time.monotonic() - start_time_s


def _build_settings(app: faust.App, config: Path | None, keywords: Mapping[str, object]) -> Settings:
    """Return the worker's settings: the user's, with the connection of `app` and the plugin's own input topic."""
    if "brokers" in keywords:
        raise StreamrcfError("attach() takes no brokers: the worker uses the app's")
    user_security = keywords.get("security", {})
    if not isinstance(user_security, dict):
        raise StreamrcfError(f"attach() takes security as a dict, not as {type(user_security).__name__}")
    connection = {
        "brokers": server_list(app.conf.broker_consumer, _DEFAULT_KAFKA_PORT),
        "security": _convert_credentials(app, user_security) | user_security,
    }
    settings = load_settings(config, **{**keywords, **connection})
    app_id = settings.app_id if "app_id" in settings.model_fields_set else f"{app.conf.id}-streamrcf"
    if app_id == app.conf.id:
        raise StreamrcfError(f"app_id must differ from the Faust app's id, {app_id}: each is a consumer group")
    input_topic = _get_input_topic(app_id)
    # [input] describes the user's topics. Points from send() always have the default format.
    default_format = TopicSettings.model_construct(set(TopicSettings.model_fields))
    # The host app needs the other half.
    memory_bytes = settings.worker.memory or get_memory_budget_bytes(settings.worker) // 2
    overrides = {
        "app_id": app_id,
        "topic": (input_topic, *(settings.topic if "topic" in settings.model_fields_set else ())),
        "input": settings.input.model_copy(update={"topics": {**settings.input.topics, input_topic: default_format}}),
        "worker": settings.worker.model_copy(update={"memory": memory_bytes}),
    }
    return settings.model_copy(update=overrides)


def _convert_credentials(app: faust.App, user_security: Mapping[str, object]) -> dict[str, object]:
    """Return the credentials of `app` as [security] settings. `ssl` cannot export a client certificate."""
    options = credentials_to_aiokafka_auth(app.conf.broker_credentials, app.conf.ssl_context)
    context: ssl.SSLContext | None = options.get("ssl_context")
    security: dict[str, object] = {
        "tls": context is not None,
        "sasl": options.get("sasl_mechanism"),
        "username": options.get("sasl_plain_username"),
        "password": options.get("sasl_plain_password"),
    }
    if context:
        ca_certificates = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True)))
        security |= {"ca_pem": ca_certificates or None, "verify_hostname": context.check_hostname}
    provider = options.get("sasl_oauth_token_provider")
    if provider and not user_security.keys() & {"oauth_callback", "oauth_token_url"}:
        try:
            security["oauth_callback"] = partial(_fetch_token, cloudpickle.dumps(provider))
        except (TypeError, pickle.PicklingError) as error:
            raise StreamrcfError(
                f"cannot copy the app's token provider to the worker ({error}); "
                'pass security={"oauth_callback": "module:function"}'
            ) from None
        security["oauth_extensions"] = getattr(provider, "extensions", dict)()
    return security


def _fetch_token(pickled_provider: bytes) -> object:
    return _load_provider(pickled_provider).token()


_load_provider = cache(pickle.loads)


def _get_input_topic(app_id: str) -> str:
    return f"{app_id}-input"


def _build_input_topic_spec(app_id: str) -> TopicSpec:
    return build_input_spec(_get_input_topic(app_id), _INPUT_PARTITION_COUNT)


def _convert_to_json_type(value: Mapping[str, float] | SupportsFloat) -> dict[str, float] | float:
    """Convert a `value` that orjson does not encode, such as a Decimal or a numpy scalar."""
    return dict(value) if isinstance(value, Mapping) else float(value)
