"""The [notify] settings."""

from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, HttpUrl, Secret, SecretStr, field_validator, model_validator

from streamrcf.config.base import Duration, SettingsSection

ReceiverType = Literal["alertmanager", "pagerduty", "slack", "teams", "webhook"]
DeliveredRecords = Literal["pages", "alerts"]
_PAGERDUTY_EVENTS_URL = "https://events.pagerduty.com/v2/enqueue"


def _validate_single_line(secret: SecretStr) -> SecretStr:
    # A token read from a file often ends in a newline.
    text = secret.get_secret_value().strip()
    if not text.isprintable():
        raise ValueError("the value must be one line of text")
    return SecretStr(text)


class ReceiverSettings(SettingsSection):
    type: ReceiverType = Field(description="Receiver type. Defaults to the receiver's name if that is a valid type.")
    url: Secret[HttpUrl] = Field(
        description="The webhook's URL, or Alertmanager's base URL; it is never logged. PagerDuty has a default."
    )
    routing_key: Annotated[SecretStr, AfterValidator(_validate_single_line)] | None = Field(
        None, description="The key of PagerDuty's Events API v2 integration; it is never logged."
    )
    deliver: DeliveredRecords | None = Field(None, description="Overrides `notify.deliver` for this receiver.")
    headers: dict[
        Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[SecretStr, AfterValidator(_validate_single_line)]
    ] = Field({}, description="HTTP headers to send, such as Authorization; they are never logged.")
    min_severity: float | None = Field(
        None, ge=0, le=1, description="Overrides `notify.min_severity` for this receiver."
    )

    @model_validator(mode="before")
    @classmethod
    def _add_default_url(cls, values: object) -> object:
        if isinstance(values, dict) and values.get("type") == "pagerduty":
            return {"url": _PAGERDUTY_EVENTS_URL, **values}
        return values

    @model_validator(mode="after")
    def _validate_credentials(self) -> Self:
        url = self.url.get_secret_value()
        if (url.username or url.password) and "authorization" in map(str.lower, self.headers):
            raise ValueError("give credentials in the URL or an Authorization header, not both")
        if (self.type == "pagerduty") != bool(self.routing_key):
            raise ValueError("routing_key is required for the type pagerduty, and is not allowed for other types")
        return self


class NotifySettings(SettingsSection):
    receivers: dict[Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,40}$")], ReceiverSettings] = Field(
        {}, description="Receivers by lower-case name. The name identifies the receiver's committed offsets."
    )
    deliver: DeliveredRecords = Field(
        "pages", description="Send one page for each outage, or every alert of every series."
    )
    # Below the default sensitivity's 1/3: a lasting shift opens there, and need not fire again as its severity grows.
    min_severity: float = Field(
        0.3, ge=0, le=1, description="A page or incident is sent from its first record this severe."
    )
    max_age: Duration = Field(
        timedelta(hours=3),
        gt=timedelta(0),
        le=timedelta(days=36500),
        description="A page or incident first published this long after its point is sent only if it stays open.",
    )
    group_wait: Duration = Field(
        timedelta(seconds=2), gt=timedelta(0), description="How long to collect records for one message."
    )
    group_interval: Duration = Field(
        timedelta(minutes=1), gt=timedelta(0), description="Longest time between messages while alerts keep coming."
    )
    resend_every: Duration = Field(
        timedelta(minutes=1),
        gt=timedelta(0),
        le=timedelta(hours=1),
        description="Interval for resending open alerts to Alertmanager, which drops one after five intervals.",
    )
    dashboard_url: HttpUrl | None = Field(None, description="Address of the dashboard, for links in notifications.")

    def get_delivered_records(self, receiver_name: str) -> DeliveredRecords:
        """Return whether the receiver `receiver_name` gets pages or alerts."""
        return self.receivers[receiver_name].deliver or self.deliver

    def get_min_severity(self, receiver_name: str) -> float:
        """Return the lowest severity that the receiver `receiver_name` gets."""
        min_severity = self.receivers[receiver_name].min_severity
        return self.min_severity if min_severity is None else min_severity

    @field_validator("receivers", mode="before")
    @classmethod
    def _infer_receiver_types(cls, receivers: object) -> object:
        if not isinstance(receivers, dict):
            return receivers
        return {
            name: {"type": name, **values} if name in get_args(ReceiverType) and isinstance(values, dict) else values
            for name, values in receivers.items()
        }
