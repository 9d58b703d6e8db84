"""A plain webhook, which gets the records of the topic, several in a request."""

from streamrcf.kafka.pages import Page
from streamrcf.notify.notifications import PendingNotification
from streamrcf.notify.receivers.receiver import Receiver


class WebhookReceiver(Receiver):
    async def deliver_notifications(self, notifications: list[PendingNotification]) -> list[PendingNotification]:
        return await self.endpoint.post_items(notifications, _encode_body)


def _encode_body(notifications: list[PendingNotification]) -> bytes:
    """Return the body for `notifications`, which are all from one topic."""
    list_name = b"pages" if isinstance(notifications[0].event, Page) else b"alerts"
    return b'{"version":1,"%s":[%s]}' % (list_name, b",".join(notification.json for notification in notifications))
