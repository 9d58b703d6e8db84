"""The webhook of a Microsoft Teams workflow, which posts an Adaptive Card."""

import re

import orjson

from streamrcf.notify.receivers.chat import ChatParagraph, ChatReceiver

# The first version with RichTextBlock and ActionSet.
_CARD_VERSION = "1.2"
_FUNCTION_START_PATTERN = re.compile(r"\{(?=\{)")


class TeamsReceiver(ChatReceiver):
    # Teams refuses a card of about 28 KB after its webhook has accepted it. This fits even if counted as UTF-16.
    max_body_bytes = 13_000

    def encode_message(self, paragraphs: list[ChatParagraph]) -> bytes:
        elements = []
        for paragraph in paragraphs:
            elements.append(_build_text_block(paragraph.text, is_detail=False))
            elements += [_build_text_block(detail, is_detail=True) for detail in paragraph.details]
            if paragraph.link:
                action = {"type": "Action.OpenUrl", "title": "Chart", "url": paragraph.link}
                elements.append({"type": "ActionSet", "actions": [action]})
        card = {"type": "AdaptiveCard", "version": _CARD_VERSION, "body": elements, "msteams": {"width": "Full"}}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
        return orjson.dumps({"type": "message", "attachments": [attachment]})


def _build_text_block(text: str, is_detail: bool) -> dict[str, object]:
    """Return a RichTextBlock, since a TextBlock would render the Markdown in `text`."""
    # A TextRun still evaluates {{DATE(...)}} and {{TIME(...)}}.
    literal_text = _FUNCTION_START_PATTERN.sub("{ ", text)
    text_run = {"type": "TextRun", "text": literal_text, "weight": "Default" if is_detail else "Bolder"}
    return {"type": "RichTextBlock", "spacing": "Small" if is_detail else "Medium", "inlines": [text_run]}
