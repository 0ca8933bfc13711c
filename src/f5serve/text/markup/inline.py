"""The third stage: emphasis, links, images, footnote marks and entities, within paragraphs that are each one line."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from html import unescape
from html.entities import html5
from typing import TYPE_CHECKING

from f5serve.text.alphabets import UNSPACED
from f5serve.text.feed import Signal
from f5serve.text.marks import visible
from f5serve.text.markup.signs import CELL, DROPPED, TAG, literal, without_signs
from f5serve.text.markup.source import DATA_REACH, LONG_REACH, REACH, Reading, Source, in_steps

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

FOOTNOTE = re.compile(r"\[\^(?!\w-\w)[\w-]{1,40}\]")  # but not [^a-z]

_MARK = re.compile(r"[*_&\[!](?:(?<!!)|(?=\[|\Z))")
_RUN = re.compile(r"\*+|_+")
_GLUED = re.compile(rf"[^\W_{UNSPACED}]|[)\]/\\]")  # after which no emphasis opens
_CLOSERS = {
    "*": re.compile(rf"(?<![\s*])(?:\*|\*\*\*)(?=[^*\d])|[\n{CELL}]"),
    "_": re.compile(rf"(?<![\s_])(?:_|___)(?=[\W{UNSPACED}])|[\n{CELL}]"),
}
_ENTITY_START = re.compile("&#?[A-Za-z0-9]{0,32}")
_ENTITY = re.compile("&(#[0-9]{1,7};|#[xX][0-9A-Fa-f]{1,6};|[A-Za-z0-9]{2,32};)")
_LABEL = re.compile(r"\[(?:[^\[\]\n]+|\[[^\[\]\n]*(?:\]|\Z))*")
_TARGET = re.compile(
    r"""\( ?(?:<[^<>\n]*>?|(?:[^\s()]+|\([^\s()]*(?:\)|\Z))*)(?: +(?:"[^"\n]*"?|'[^'\n]*'?))? *\)?"""
    r"|\[[^\[\]\n]{0,60}\]?|"
)

# Where the parser would be wrong about plain text, or would need a definition that has yet to come.
_REFERENCE = re.compile(
    rf"(!\[[^\[\]]*\]|(?<![A-Za-z0-9_\])])\[(?=[^\[\]]*(?:[^\W\d_][a-z]|[{UNSPACED}]))[^\[\]]*\])\[[^\[\]]*\](?![(\[])"
)
_CALL = re.compile(r"(?<=[A-Za-z0-9_\]])\[[^\[\]]*\]\([^()/:.#]*\)")  # handlers[0](event)
_TIMES = re.compile(r"(?<=[A-Za-z0-9)])\*(?=[A-Za-z0-9(])")
_EXCLAMATION = re.compile(r"(?<=[A-Za-z])!(?=\[)")


@cache
def markdown() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # it takes long to import, and plain prose does without

    parser = MarkdownIt("zero").enable(["emphasis", "link", "image", "reference"])
    parser.normalizeLink, parser.validateLink = str, lambda _: True  # type: ignore[method-assign, assignment]
    return parser


def without_inline_markup(text: str) -> str:
    """For a text that has no blocks, HTML or tags, such as a clip's transcript."""
    return "".join(part for part in inline(in_steps(without_signs(text) + "\n")) if isinstance(part, str))


def inline(pieces: Iterable[str | Signal]) -> Iterator[str | Signal]:
    source = Source(pieces)
    while mark := (yield from source.peek()):
        if text := source.take_until(_MARK):
            yield text
        elif mark == "&":
            name = (yield from source.look(_ENTITY_START))[0]
            ends = (yield from source.peek(len(name))) == ";"
            yield _decoded(source.take(source.at + len(name) + ends))
        elif mark in _CLOSERS:
            yield (yield from _emphasis(source))
        else:
            yield (yield from _link(source, mark == "!")) or source.take(source.at + 1)


def _emphasis(source: Source) -> Reading[str]:
    """Doubled marks are left for `strip_marks`, which drops them whether they are closed or not. So none is awaited."""
    run = (yield from source.look(_RUN))[0]
    if len(run) in (1, 3) and not _GLUED.match(source.before) and not (yield from source.peek(len(run))).isspace():
        closer = yield from source.find(_CLOSERS[run[0]], offset=len(run))
        if closer and closer[0][0] == run[0]:
            return _words(source.take(closer.end()), " ")
    return source.take(source.at + len(run))


def _link(source: Source, offset: int) -> Reading[str]:
    """The words of the link that starts here, if one does. An image's bracket comes after an `offset` of one."""
    before = source.before
    if before == "\x1b" or (yield from source.peek(offset)) != "[":
        return ""
    reach = LONG_REACH if (yield from source.peek(offset + 1)) == "!" else REACH
    length = offset + len((yield from source.look(_LABEL, reach, offset))[0]) + 1
    if (yield from source.peek(length - 1)) != "]":
        return ""
    label = source.text[source.at : source.at + length]
    if FOOTNOTE.fullmatch(label):
        source.take(source.at + length)
        return DROPPED
    target = yield from source.look(_TARGET, LONG_REACH, length)
    address = target[0]
    if address.startswith("(data:"):  # a whole file, which the parser is spared
        target = yield from source.look(_TARGET, DATA_REACH, length)
        address = f"(data:{TAG * target[0].count(TAG)}{target[0][-1]}"
    if address.startswith("["):
        written = before + label + address + (yield from source.peek(length + len(address)))
        is_link = bool(_REFERENCE.match(written, len(before)))
    else:
        is_link = address.endswith(")")
    if not is_link:
        return ""
    source.take(source.at + length + len(target[0]))
    return _words(label + address, "a" if before.isascii() and before.isalnum() else " ")


def _words(span: str, before: str) -> str:
    """What is said for a span of Markdown. `before` stands for the character before it."""
    text = _REFERENCE.sub(r"\1()", FOOTNOTE.sub(DROPPED, before + visible(span)))
    for plain in (_CALL, _TIMES):
        text = plain.sub(lambda found: literal(found[0]), text)
    [parsed] = markdown().parseInline(_EXCLAMATION.sub(f"!{DROPPED}", text)[1:])
    words = "".join(DROPPED if token.type == "image" else token.content for token in parsed.children or ())
    return _decoded(words) + TAG * (span.count(TAG) - words.count(TAG)) or DROPPED


def _decoded(text: str) -> str:
    """Only whole entities, since `unescape` by itself would find one in "a=1&copy=2"."""
    return _ENTITY.sub(_character, text)


def _character(entity: re.Match[str]) -> str:
    character = unescape(entity[0]) if entity[1][0] == "#" else html5.get(entity[1], entity[0])
    return character.replace("\n", " ") or DROPPED
