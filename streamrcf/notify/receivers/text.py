"""Users' text as lines of bounded length."""

from streamrcf.kafka.pages import Page

# A series name or one series' summary. Longer ones are not read on a phone.
MAX_FIELD_LENGTH = 300
# The worker's own limit on the summary of a page.
MAX_SUMMARY_LENGTH = 500


def truncate_line(text: str, max_length: int = MAX_FIELD_LENGTH) -> str:
    """Return `text` as one line of at most `max_length` printable characters."""
    line = "".join(character if character.isprintable() else " " for character in text[: max_length + 1])
    return line if len(line) <= max_length else f"{line[: max_length - 1]}…"


def format_suspects(page: Page, max_count: int) -> list[str]:
    """Return a numbered line for each of the first `max_count` suspects of `page`."""
    return [
        f"{rank}. {truncate_line(suspect.series)} · {truncate_line(suspect.summary)}"
        for rank, suspect in enumerate(page.suspects[:max_count], start=1)
    ]
