"""Where a sentence that is still arriving may be stopped, so that its start can be spoken at once."""

import re
from collections.abc import Collection

from f5serve.text.alphabets import UNSPACED

CLAUSE_MARK = re.compile("[,;:—–，；：،؛]")

_JOINT = re.compile(
    rf"(?<![^ {UNSPACED}])(?P<word>[^ {UNSPACED}]*?)(?:[,;:—–،؛] |[—，；：])(?=(?P<next>[^\W_]))",
)
_PLAIN_WORD_END = re.compile(rf"(?<!\S)[^\s\d]+\s|[{UNSPACED}]")


def last_clause_end(text: str, phrases: Collection[str] = ()) -> int:
    """The end of the last clause whose reading what follows cannot change, or 0.

    A comma may lie inside a date, an address or one of the lexicon's `phrases`. In the first two it has capitals
    or digits on both sides.
    """
    end = 0
    for joint in _JOINT.finditer(text):
        word, following = joint["word"], joint["next"]
        is_plain = following.isalpha() and not following.isupper()
        is_after_plain = word.islower() and not any(map(str.isdigit, word))
        written = text[max(0, joint.start() - (not word)) : joint.end()].casefold()
        if (is_plain or is_after_plain) and not any(written in phrase for phrase in phrases):
            end = joint.end()
    return end if any(map(str.isalpha, text[:end])) else 0


def last_word_end(text: str) -> int:
    """The end of the last whole word that is no number, which the next word may yet belong to, or 0."""
    return max((word.end() for word in _PLAIN_WORD_END.finditer(text)), default=0)
