"""Slack's incoming webhooks."""

import html

import orjson

from streamrcf.notify.receivers.chat import ChatParagraph, ChatReceiver


class SlackReceiver(ChatReceiver):
    # Slack truncates a text of more than 40,000 characters.
    max_body_bytes = 30_000

    def encode_message(self, paragraphs: list[ChatParagraph]) -> bytes:
        lines = []
        for paragraph in paragraphs:
            link = f" <{_escape_text(paragraph.link)}|chart>" if paragraph.link else ""
            lines.append(f"{_escape_text(paragraph.text)}{link}")
            lines += [f"    {_escape_text(detail)}" for detail in paragraph.details]
        # With mrkdwn off, the asterisks and underscores of a series name are not formatting.
        return orjson.dumps({"text": "\n".join(lines), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False})


def _escape_text(text: str) -> str:
    """Return `text` in a form in which Slack finds no mention or link."""
    return html.escape(text, quote=False)
