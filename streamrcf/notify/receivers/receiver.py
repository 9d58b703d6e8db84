"""The interface of all receivers."""

from abc import ABC, abstractmethod
from urllib.parse import urlencode

from streamrcf.config.settings import Settings
from streamrcf.kafka.pages import Page
from streamrcf.notify.endpoint import Endpoint
from streamrcf.notify.notifications import AlertOrPage, IncidentState, PendingNotification

# Some receivers refuse a URL of more than 2,048 characters, and percent-encoding can triple a series name.
_MAX_LINK_FRAGMENT_LENGTH = 1500


class Receiver(ABC):
    """Formats notifications for one type of receiver, and posts them to its `endpoint`."""

    # False if the receiver gets no fewer interruptions from larger messages, so that waiting would only delay alerts.
    should_space_messages = True

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self.endpoint = endpoint
        self.settings = settings

    @abstractmethod
    async def deliver_notifications(self, notifications: list[PendingNotification]) -> list[PendingNotification]:
        """Retry until the receiver responds. Return those of `notifications` that must stay pending."""

    async def resend_open_incidents(self, states: list[IncidentState]) -> None:  # noqa: B027
        """Refresh `states` in a receiver that expires them. Called at the start and every notify.resend_every."""

    async def resolve_expired_incidents(self, states: list[IncidentState]) -> None:  # noqa: B027
        """End `states` in a receiver that would keep them open. After a restart, the same ones can expire again."""

    def build_dashboard_link(self, event: AlertOrPage) -> str:
        """Return the URL of `event` in the dashboard, or an empty string if notify.dashboard_url is unset."""
        dashboard_url = self.settings.notify.dashboard_url
        if not dashboard_url:
            return ""
        page_fields = {"page": event.page} if isinstance(event, Page) else {}
        fragment = urlencode({**page_fields, "series": event.series})
        if len(fragment) > _MAX_LINK_FRAGMENT_LENGTH:
            fragment = urlencode(page_fields)[:_MAX_LINK_FRAGMENT_LENGTH]
        return f"{dashboard_url}#{fragment}"
