"""The lines that begin chapters in plain text, such as "Chapter 3" or "PART TWO: The Sea"."""

import re
from collections.abc import Iterator

from f5serve.books.book import Chapter
from f5serve.text.paragraphs import paragraphs
from f5serve.text.tags import BRACKETED

_LONGEST = 80  # characters of a line
_UNITS = "one|two|three|four|five|six|seven|eight|nine|first|second|third|fourth|fifth|sixth|seventh|eighth|ninth"
_NUMBER = (
    rf"\d{{1,4}}|(?-i:[IVXLC]{{1,9}}|[ivxlc]{{1,9}})|(?:the )?(?:(?:twen|thir|for|fif|six|seven|eigh|nine)ty(?:[- ]"
    rf"(?:{_UNITS}))?|(?:(?:thir|four|fif|six|seven|eigh|nine)teen|ten|eleven)(?:th)?|twel(?:ve|fth)|last|{_UNITS})"
)
_CHAPTER = "chapter|chapitre|kapitel|cap[ií]tulo|capitolo|глава"
_NUMBERED = f"{_CHAPTER}|part|book|volume|partie|livre|teil|parte|часть"
NUMBERED_CHAPTER = re.compile(rf"(?:{_CHAPTER})\s+(?:{_NUMBER})\b|第.{{1,9}}[章回]", re.IGNORECASE)
_NAMED = "prologue|epilogue|preface|foreword|afterword|introduction|序章|序言|楔子|尾声|後記|后记"
_LINE = re.compile(
    rf"^[^\S\n]{{0,80}}(?:{BRACKETED.pattern} ?){{0,9}}(?P<line>[*_]{{0,2}}(?-i:(?![a-z]))"
    rf"(?P<name>(?:{_NUMBERED})[^\S\n]{{1,3}}(?:{_NUMBER})\b|(?:{_NAMED})\b(?! \w)"
    r"|第[\d〇零一二三四五六七八九十百千两]{1,9}[章回卷部])"
    rf"(?P<rest>.{{0,{_LONGEST}}}))$",
    re.IGNORECASE | re.MULTILINE,
)
_TITLE = re.compile(r"[\s*_]*\Z|\s*[.:：—–-]|\s+[^\sa-z]")  # after the number; prose goes on "Chapter 3 shows"
_ENDS_PROSE = re.compile(r"(?:\A|\n|[.!?。！？…”’\"'」』*\]>=-])\s*\n\Z")  # a wrapped line may begin with "Chapter 3."
_NO_SENTENCE = re.compile(r"\s*|\s*[:：—–-].{1,40}(?<![.,;])")  # after the number: such a line may follow any other
_WRAPPED = re.compile(rf".{{55,}}\n.{{55,{_LONGEST}}}\n")  # two full lines are prose
_TITLE_BELOW = re.compile(rf"\n *(\S.{{0,{_LONGEST}}}(?<![.,;!?。，！？”\"]))\n *\n")


def chapter_lines(text: str, start: int) -> Iterator[Chapter]:
    """A list of contents has such lines too. They have nothing between them, and come again later."""
    lines = list(_lines(text, start))
    last = {_name(line): line for line in lines}
    listed, follows_entry = set(), False
    for line, end in zip(lines, [*(line.start() for line in lines[1:]), len(text)], strict=False):
        is_bare = end - line.end() < _LONGEST and not text[line.end() : end].strip()
        is_entry = (is_bare or follows_entry) and last[_name(line)] is not line and _name(line) not in listed
        if is_entry:
            listed.add(_name(line))
        else:
            yield Chapter(line.start(), _title(line, end))
        follows_entry = is_entry and end - line.end() < _LONGEST  # a long entry may be wrapped


def _lines(text: str, start: int) -> Iterator[re.Match[str]]:
    below = start  # the last such line
    for line in _LINE.finditer(text, start):
        is_apart = line.start() == below or _ENDS_PROSE.search(text[max(0, line.start() - _LONGEST) : line.start()])
        if (is_apart or _NO_SENTENCE.fullmatch(line["rest"])) and _TITLE.match(line["rest"]) and not _is_prose(line):
            below = line.end() + 1
            yield line


def _is_prose(line: re.Match[str]) -> bool:
    """Long entries in a list of contents look wrapped too."""
    below = line.end() + 1
    return bool(_WRAPPED.match(line.string, line.start())) and not _LINE.match(line.string, below)


def _name(line: re.Match[str]) -> str:
    return " ".join(line["name"].casefold().split())


def _title(line: re.Match[str], end: int) -> str:
    below = None if line["rest"].strip(" .:") else _TITLE_BELOW.match(line.string, line.end(), end)
    return " ".join(paragraphs(f"{line['line']} {below[1] if below else ''}"))
