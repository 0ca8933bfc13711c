"""Web and e-mail addresses."""

import re

from f5serve.text.english.rules import Match, Rules
from f5serve.text.english.spelling import digits

rules = Rules()

# With no scheme, a name counts only if its ending is no word and no kind of file, as in "ended.it" and "main.py".
_ENDINGS = "com|org|net|edu|gov|mil|io|ai|dev|app|info|biz|xyz|co|tv|fm|uk|de|fr|ca|au|nz|jp|cn|kr|ru|ch|nl|eu|br|se|dk"
_ENDINGS_BEFORE_A_PATH = "ly|be|me|to|gl|gg|it|in|us|is|at|es|no|so|tech|site|blog|shop|news|social"
_HOST = r"(?:[^\W_][\w-]{0,62}\.){1,8}"
_REST = r"""(?:[^\s<>"'“”‘’()\[\]{}—…\u3000-\uffff]|\([\w-]{1,60}\))"""
_PATH = rf"(?::\d{{2,5}})?(?:(?:/|[?#](?=\w+=)){_REST}*)?"
_NOT_INSIDE = r"(?<![\w@-])(?<!\w\.)"
_MARKS = {
    ".": "dot", "/": "slash", "@": "at", ":": "colon", "-": "dash", "_": "underscore", "?": "question mark",
    "=": "equals", "&": "and", "#": "hash", "%": "percent", "+": "plus", "~": "tilde", "*": "star", "$": "dollar",
    "!": "exclamation mark", ",": "comma", ";": "semicolon",
}  # fmt: skip
_SAID_AS_WORDS = ("co", "go", "my", "to", "me", "be", "in", "on", "of", "is", "by", "up", "we", "do", "no", "so", "ly")
_PARTS = re.compile(r"\d+|[^\W\d_]+|.")


def _address(match: Match) -> str:
    address = match[0].rstrip(".,;:!?*")
    parts = _PARTS.findall(address)
    words = [
        _part(part, is_ending=at > 1 and parts[at - 1] == "." and parts[at + 1 : at + 2] != ["@"])
        for at, part in enumerate(parts)
    ]
    return " ".join(filter(None, words)) + match[0][len(address) :]


def _part(part: str, *, is_ending: bool) -> str:
    """The model spells capitals out."""
    if not part.isalpha():
        return digits(part) or _MARKS.get(part, "" if part in "()" else part)
    if is_ending and part in ("COM", "ORG", "NET", "GOV"):
        return part.lower()
    is_country = is_ending and len(part) == 2 and part not in _SAID_AS_WORDS
    return part.upper() if is_country or re.fullmatch("[b-df-hj-np-tv-xz]{2,5}", part) else part


rules.add(rf"{_NOT_INSIDE}(?:[A-Za-z]{{2,10}}://|(?i:www)\.(?=\w)|localhost:(?=\d)){_REST}+", ":wW")(_address)
rules.add(rf"(?<![\w%+&-])(?<![\w%+&-]\.)\w[\w.%+&-]{{0,63}}@{_HOST}[A-Za-z]{{2,24}}\b{_PATH}", "@")(_address)
rules.add(
    rf"{_NOT_INSIDE}{_HOST}(?:{_ENDINGS}|COM|ORG|GOV|EDU|(?:{_ENDINGS_BEFORE_A_PATH})(?=/\w))"
    rf"(?:(?<=\.com)\.[a-z]{{2}}|(?<=\.co)\.[a-z]{{2}})?(?![\w-]|\.[a-z]){_PATH}",
    ".",
)(_address)
