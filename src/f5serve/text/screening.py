"""The check that a text passes before anything else is done with it."""

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_COMBINING_MARKS
from f5serve.text.combining import check_runs
from f5serve.text.paragraphs import paragraphs


def screen(text: str, name: str = "text") -> None:
    """Refuse broken Unicode, and too many combining marks in a row, as written or as read."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} is not valid Unicode: character {error.start + 1} is half of a pair") from None
    if check_runs(text, name) > MAX_COMBINING_MARKS:  # runs join when what is only for the eye is dropped
        check_runs(" ".join(paragraphs(text)), name)
