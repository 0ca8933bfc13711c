"""From a segment of Markdown to HTML that has only the elements that were written. Signs stand for its blocks."""

import re
from functools import cache
from html import unescape
from typing import TYPE_CHECKING

from f5serve.text.markup import signs
from f5serve.text.markup.elements import COMMENT
from f5serve.text.markup.signs import BREAK, BULLET, CELL, DROPPED, EARLIER, MORE, ROW, SECTION, literal, without_signs
from f5serve.text.tags import BRACKETED

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MARKUP = re.compile(r"[*_`\[<>&\\|#~=•⁂]|^ ?(?:[-+]|\d+[.)] )", re.MULTILINE)

# An indent becomes one space, which makes no code and nests no list. A thin space may group digits, and stays.
_SPACES = re.compile(r"[^\S\n]{2,}|(?<!\d)[^\S\n ]|\t")
_UNFINISHED = re.compile(r"(?m)^(?:[\W\d_](?<!\n))*(?:```.*|~~~.*)?\Z|(?<![ *_~`\\!#])[ *_~`\\!#]*\Z")
_LINE_STARTS = {
    re.compile(r"(?m)^([ >]*)• (?!•)"): rf"\1- {BULLET}",
    re.compile(r"(?m)^ ?(--?|=)$"): rf"{EARLIER}\1",  # wrapping left it there, and it underlines nothing
    re.compile(r"(?m)^( ?(?:[-*+]|\d+[.)])) (?=```)"): "\\1\n",
    re.compile(rf"(?m)(^(?: ?{BRACKETED.pattern})+|</think>) ?(?=#+ )"): "\\1\n",
}
_CODE_LINE = re.compile(r"(?m)^ ?(?:(?:#+|[-+]|>+) (.*)|[-=#]{3,}$)")  # a comment, item or prompt
_TICK_BOX = re.compile(rf"\A{BULLET}?\[(?: |([xX]))\] ")
_ALERT = re.compile(r"\[!([A-Za-z]+)\]")  # GitHub's, as in > [!WARNING]
_STRUCK = "<del hidden>", "</del>"
_SIGNS = {
    "paragraph_close": BREAK, "heading_close": SECTION + BREAK + SECTION, "hr": SECTION, "note": BREAK,
    "softbreak": "\n", "hardbreak": "\n", "image": DROPPED, "undecided": MORE, "comment": f"<{COMMENT}>",
    "s_open": _STRUCK[0], "s_close": _STRUCK[1],
}  # fmt: skip


@cache
def _parser() -> "MarkdownIt":
    from f5serve.text.markup.rules import parser  # it takes long to import, and plain prose does without

    return parser()


def settled_html(source: str) -> str:
    """As much of `to_html` as stays the same however `source` goes on."""
    unfinished = next(_UNFINISHED.finditer(_SPACES.sub(" ", source)))
    return to_html(unfinished.string[: unfinished.start()] + MORE)[0].partition(MORE)[0].rstrip(f"{ROW}{BREAK} \n")


def to_html(source: str) -> tuple[str, str]:
    """The HTML, and Markdown that would open the last block again, if more lines could belong to it."""
    source = _SPACES.sub(" ", source).rstrip().replace(" \n", "\n")
    if not MARKUP.search(source):
        return source.replace("\n ", "\n").replace(EARLIER, "") + BREAK, EARLIER
    for pattern, replacement in _LINE_STARTS.items():
        source = pattern.sub(replacement, source)
    env: dict[str, int] = {}
    tokens = _parser().block.parse(source if source.endswith(MORE) else source + "\n", _parser(), env, []) or []
    lines = source.count("\n") + 1
    html = _blocks(tokens, env.get("undecided", lines))
    return html.replace(f"- {BULLET}", "• ").replace(BULLET, "").replace(EARLIER, ""), _reopening(tokens, lines)


def _blocks(tokens: list["Token"], undecided: int) -> str:
    html, below_paragraph = "", None
    for index, token in enumerate(tokens):
        start, end = token.map or (-1, -1)
        if start >= undecided:
            break
        # A wrapped line may start with >, and a stream cannot tell that a line with no first bar will be a row.
        if start == below_paragraph and token.type in ("inline", "row") and not token.content.startswith("|"):
            html = html[:-1] + "\n" if html.endswith(BREAK) else html
        if token.type == "inline":
            text = "\n".join([*token.content.split("\n")[: undecided - start], MORE][: end - start])
            if tokens[index - 2].type == "list_item_open" and (box := _TICK_BOX.match(text)):
                html, text = html + signs.TICKED * bool(box[1]), text[box.end() :]
            elif tokens[index - 2].type == "blockquote_open" and (alert := _ALERT.match(text)):
                text = f"{alert[1].title()}:{text[alert.end() :]}"
            html, below_paragraph = html + _inline(text, MORE if text.endswith(MORE) else "|"), end
        elif token.type == "row":
            cells = _inline(token.content.removeprefix(f"|{EARLIER}"), CELL)
            html += (cells.replace(CELL, signs.TABLE + CELL, 1) if token.info == "head" else cells) + ROW + BREAK
        elif token.type == "fence":
            html += _escaped(literal(_CODE_LINE.sub(rf"{BREAK}\1{BREAK}", token.content))).rstrip() + BREAK
        elif token.type == "list_item_open":
            html, below_paragraph = html + (token.info and f"{token.info}{token.markup} "), None
        else:
            html += SECTION if token.type == "heading_open" and "#" in token.markup else _SIGNS.get(token.type, "")
    return html


def _reopening(tokens: list["Token"], lines: int) -> str:
    last = next((token for token in reversed(tokens) if token.nesting == 1 or token.type == "fence"), None)
    if not (last and last.map and last.map[1] == lines):
        return ""
    if last.type == "fence" and not last.level and last.map[0] + last.content.count("\n") + 1 == lines:
        return f"{last.markup}code\n{EARLIER}"
    return {"tr": f"|{EARLIER}|\n|-|\n|{EARLIER}", "p": "- " * bool(last.level) + EARLIER}.get(last.tag, "")


def _inline(text: str, bar: str) -> str:
    return "".join(_span(token, bar) for token in _parser().inline.parse(text, _parser(), {}, []))


def _span(token: "Token", bar: str) -> str:
    """`bar` takes the place of a | in text."""
    if token.type in ("text", "as_written"):
        return _escaped(token.content).replace("|", bar if token.type == "text" else "|")
    if token.type in ("code_inline", "text_special"):
        return _escaped(literal(unescape(token.markup) if token.info == "entity" else token.content))
    if token.type == "html_inline":
        return "<" + token.content[1:].lstrip()
    return _inline(token.content, "|") if token.type == "reference" else _SIGNS.get(token.type, token.content)


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;")


def without_inline_markup(text: str) -> str:
    """For a text that has no blocks, HTML or tags, such as a clip's transcript."""
    text = without_signs(text)
    if not MARKUP.search(text):
        return text
    parts = re.findall(r"(?s).{1,4000}(?:\s|\Z)|.{4000}", text.replace("<", "&lt;"))
    html = "".join(_inline(part, "|") for part in parts)
    return unescape(re.sub("|".join(_STRUCK), "", html)).replace(BREAK, " ")
