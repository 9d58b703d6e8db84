"""What chat receivers share: one message for each group of events, with the most severe first."""

from abc import abstractmethod
from typing import NamedTuple

from streamrcf.kafka.pages import Page
from streamrcf.notify.notifications import IncidentChange, PendingNotification, compute_changes, select_notifications
from streamrcf.notify.receivers.receiver import Receiver
from streamrcf.notify.receivers.text import MAX_SUMMARY_LENGTH, format_suspects, truncate_line

# These limits keep a message readable on a phone.
_MAX_LISTED_INCIDENTS = 10
_MAX_LISTED_SUSPECTS = 3
_EMOJI_BY_LEVEL = {"high": "🔴", "medium": "🟠", "low": "🟡"}


class ChatParagraph(NamedTuple):
    """A line of plain text, the lines of its suspects, and the URL of its chart. The last two can be empty."""

    text: str
    details: tuple[str, ...] = ()
    link: str = ""


class ChatReceiver(Receiver):
    """A chat's webhook cannot edit a message, and every new one interrupts, so updates of pages are not sent."""

    # Fewer incidents are listed if the body would be larger. One incident always fits.
    max_body_bytes: int

    @abstractmethod
    def encode_message(self, paragraphs: list[ChatParagraph]) -> bytes:
        """Return the request body, in which the text of `paragraphs` is never interpreted as markup."""

    async def deliver_notifications(self, notifications: list[PendingNotification]) -> list[PendingNotification]:
        changes = [change for change in compute_changes(notifications) if change.firing_events or change.resolution]
        kept_changes = await self.endpoint.post_items(changes, self._encode_body)
        return select_notifications(notifications, {change.incident_key for change in kept_changes})

    def _encode_body(self, changes: list[IncidentChange]) -> bytes:
        listed = list(map(self._build_paragraph, sorted(changes, key=_get_sort_key)[:_MAX_LISTED_INCIDENTS]))
        firing_count = sum(change.resolution is None for change in changes)
        counts = f"{self.settings.app_id}: {firing_count:,} firing, {len(changes) - firing_count:,} resolved"
        header = [ChatParagraph(counts)] if len(changes) > 1 else []
        while True:
            omitted_count = len(changes) - len(listed)
            footer = [ChatParagraph(f"… and {omitted_count:,} more")] if omitted_count else []
            body = self.encode_message(header + listed + footer)
            if len(body) <= self.max_body_bytes or len(listed) == 1:
                return body
            listed.pop()

    def _build_paragraph(self, change: IncidentChange) -> ChatParagraph:
        described = change.state.latest
        if change.resolution is None:
            state = f"{_EMOJI_BY_LEVEL[described.level]} {'Worse' if change.delivered else 'Firing'}"
        elif change.delivered is None:
            state = "🟢 Fired and resolved"
        else:
            state = "🟢 Resolved"
            described = change.resolution
        event_time = (change.resolution or change.state.fired).timestamp
        prefix = f"{state} at {event_time:%b %d %H:%M} UTC"
        link = self.build_dashboard_link(described)
        if not isinstance(described, Page):
            text = f"{prefix} · {truncate_line(described.series)} · {truncate_line(described.summary)}"
            return ChatParagraph(text, link=link)
        details = () if described.is_resolved else tuple(format_suspects(described, _MAX_LISTED_SUSPECTS))
        return ChatParagraph(f"{prefix} · {truncate_line(described.summary, MAX_SUMMARY_LENGTH)}", details, link)


def _get_sort_key(change: IncidentChange) -> tuple[bool, float]:
    """Order firing incidents before resolved ones, each by its last severity while it was open."""
    return change.resolution is not None, -change.state.latest.severity
