"""Cut Markdown into segments that are short enough to parse in one step, at places that depend only on the text."""

import re
from collections.abc import Iterable, Iterator

from f5serve.text.feed import Signal
from f5serve.text.markup.markdown import MARKUP, settled_html, to_html
from f5serve.text.markup.signs import BREAK, EARLIER, ROW

_END = re.compile(r"\n[^\S\n]*\n|\f|\n\u3000")  # Chinese and Japanese books mark a paragraph by an indent
# From so many characters on, ever worse places will do to cut a block.
_CUTS = {
    2_000: re.compile(r"(?<=[.!?>|。])\n|\n *(?:[-*+]|\d{1,3}\.) "),
    2_400: re.compile(r"(?<=[.!?])\s|(?<=[。>])[^\n]"),
    2_800: re.compile(r"\s"),
    3_300: re.compile("."),
}
_OPEN = re.compile(r"(?:\[[^\[\]]*|<[^<>]*|\]\([^()]*)\Z")
_WORDS = r"(?:[^\[\]<>.!?。！？]|\.(?=\w)|(?<=\d)\.)*"  # with no end of a sentence, which shows a bracket to be stray
_UNFINISHED_TAG = re.compile(  # or link
    rf"\s*(?:!?\[(?:{_WORDS}|[^\[\]]*\]\([^()]*)|<(?:(?:[A-Za-z/!]| break){_WORDS}|[A-Za-z][\w:-]* [\w-]+=[^<>]*)?)?\Z"
)
_BEHIND = 300  # characters, within which an opening bracket counts


def html_of(steps: Iterable[str | Signal]) -> Iterator[str | Signal]:
    """Before a WAIT comes all that is settled."""
    text = reopening = ""  # the second is for a block that the last segment left open
    given = retry_at = 0  # characters of this segment's HTML, and of its text
    for step in steps:
        if step is Signal.CUT:
            html, reopening, text = _up_to_cut(reopening, text, given)
            yield from filter(None, [html])
            given = retry_at = 0
        elif isinstance(step, Signal) and len(text) > retry_at:
            marks = len(MARKUP.findall(text))  # the more there is to parse, the less often, so that work stays linear
            retry_at = len(text) + (marks and marks + text.count("\n")) // 12
            if html := settled_html(reopening + text)[given:]:
                given += len(html)
                yield html
        if isinstance(step, Signal) or not step:
            yield step
            continue
        text += step
        while cut := _first_cut(text := text if reopening else text.lstrip()):
            html, reopening = to_html(reopening + text[: cut.start()])
            if cut.re is _END:
                reopening = reopening.removesuffix(EARLIER) if reopening.startswith(("`", "~")) else ""
            elif reopening:
                html = html.removesuffix(BREAK).removesuffix(ROW)
            yield from filter(None, [html[given:]])
            text, given, retry_at = text[cut.end() if cut.re is _END else cut.start() :], 0, 0
    yield to_html(reopening + text)[0][given:]


def _up_to_cut(reopening: str, text: str, given: int) -> tuple[str, str, str]:
    """The HTML after `given`, what opens its block again, and the text that must still wait for its end."""
    unfinished = next(_UNFINISHED_TAG.finditer(text, max(0, len(text) - _BEHIND))).start()
    if not (unfinished or given):
        return "", reopening, text
    for end in (unfinished, len(text)):
        html, following = to_html(reopening + text[:end])
        html = html.removesuffix(BREAK).removesuffix(ROW) if following else html
        if len(html) >= given:  # or else it was no tag, as in code
            break
    # Clients that send a sentence at a time drop the line end before a heading or an item.
    is_between_sentences = following.endswith(EARLIER) and following[0] in f"-{EARLIER}" and text[end - 1] in ".!?:"
    return html[given:], "" if is_between_sentences else following, text[end:]


def _first_cut(text: str) -> re.Match[str] | None:
    cuts = [_END.search(text), *(_cut_from(start, text) for start in _CUTS if start < len(text))]
    return min(filter(None, cuts), key=re.Match.end, default=None)


def _cut_from(start: int, text: str) -> re.Match[str] | None:
    """Only the last resort may lie inside a link or a tag."""
    cuts, last = _CUTS[start].finditer(text, start), max(_CUTS)
    return next(
        (cut for cut in cuts if cut.start() >= last or not _OPEN.search(text, cut.start() - _BEHIND, cut.start())), None
    )
