"""Text in the form that the model learnt from: in lower case, with few marks, and ending in a stop."""

import re
import unicodedata

from f5serve.text.alphabets import KANJI
from f5serve.text.normaliser import Normaliser

_INITIALS = "B P M F D T N L G K H J Q X ZH CH SH R Z C S"
_FINALS = (  # of pinyin, spelt in full. II is the vowel of zi, III that of zhi, and V is ü
    "A O E ER AI EI AO OU AN EN ANG ENG ONG I II III IA IO IE IAO IOU IAN IN IANG ING IONG "
    "U UA UO UAI UEI UAN UEN UANG UENG V VE VAN VN"
)
PHONEMES = tuple(
    f"<|{sound}|>" for sound in (*_INITIALS.split(), *(final + tone for final in _FINALS.split() for tone in "12345"))
)
PHONEME = re.compile(f"({'|'.join(map(re.escape, PHONEMES))})")
_SHORT_FINALS = {  # as pinyin is usually written
    f"<|{short}{tone}|>": f"<|{full}{tone}|>"
    for short, full in {"IU": "IOU", "UI": "UEI", "UN": "UEN"}.items()
    for tone in "12345"
}
_SHORT_FINAL = re.compile("|".join(map(re.escape, _SHORT_FINALS)))
NORMALISER = Normaliser("auto", tags=(*PHONEMES, *_SHORT_FINALS), keeps_kanji=True)

_MARKS = "，。,.?!;:"
_LAST_MARK = (f"[{_MARKS}]+ ?(?=[{_MARKS}])", "")  # of several in a row
_ENGLISH = (
    ("’", "'"),
    (r"(?<!\w)'|'(?!\w)", ""),
    ("[-–—/]", " "),
    ("&", " and "),
    (" < ", " less than "),
    (" > ", " greater than "),
    (" = ", " equals "),
    (r" \+ ", " plus "),
    (r"[^\w\s'.,?!;:]", ""),
    ("!", "."),
    (r"\s*([.,?;:])(?!(?<=\d.)\d)\s*", r"\1 "),  # but not inside a number
    (r"\s+", " "),
    _LAST_MARK,
)
_CHINESE = (
    ("(?<=[a-z])-(?=[a-z])", " "),
    (r"[-_·#*|\\`'\"‘’“”(){}\[\]《》「」『』【】]", ""),
    ("——|[,;:、]", "，"),
    (r"(?<!\d)\.|\.(?!\d)|[!~]", "。"),
    (r"(?<![a-z\d?]) +| +(?![a-z\d])", ""),
    _LAST_MARK,
)


def closed(text: str) -> str:
    """A chunk's text, whose numbers have been read. It is empty if nothing in it can be said."""
    text = _SHORT_FINAL.sub(lambda found: _SHORT_FINALS[found[0]], text)
    is_chinese = bool(KANJI.search(text) or PHONEME.search(text))
    if is_chinese:
        text = text.replace("²", "平方").replace("³", "立方")
    parts = PHONEME.split(" ".join(unicodedata.normalize("NFKC", text).split()))
    parts[::2] = (_tidied(part.lower(), _CHINESE if is_chinese else _ENGLISH) for part in parts[::2])
    text = "".join(parts).strip()
    if not (words := text.rstrip(_MARKS)):
        return ""
    return words + ("?" if text.endswith("?") else "。" if is_chinese else ".")


def prompt_text(transcript: str) -> str:
    """A clip's transcript is read as any other text is, and a space parts it from what follows."""
    sentences = (sentence.spoken for paragraph in NORMALISER.read(transcript, "auto") for sentence in paragraph)
    return f"{closed(' '.join(sentences))} "


def _tidied(text: str, rules: tuple[tuple[str, str], ...]) -> str:
    for pattern, written in rules:
        text = re.sub(pattern, written, text)
    return text
