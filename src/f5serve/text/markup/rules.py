"""Where speech needs markdown-it to differ from CommonMark, mostly so that plain text is not taken for markup.

A source that ends with MORE is still arriving. The first line whose kind is undecided is then noted in `env`.
"""

import re
from functools import partial

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

from f5serve.text.alphabets import UNSPACED
from f5serve.text.markup.signs import EARLIER, MORE
from f5serve.text.tags import BRACKETED

_DEEPEST = 12  # levels of quotes and lists. Past its own limit, markdown-it would drop the words
_MOST_CELLS = 4_000  # which it would make up for rows that lack them

_ITEM = re.compile(r"([-*+]|\d{1,3}[.)]) \S")
_INTRODUCTION = re.compile(rf"(?:[:：][*_]*|\*\*|>|{BRACKETED.pattern})\Z")
_SENTENCE_END = re.compile(r"(?:[^\W\d]{4}\.|[!?。！？])\Z")
_NEXT_LINE = re.compile(r"\n(?:> ?)*([^ >].{0,2})")  # that is not indented
_FENCE = re.compile(r"(?:`{3,}|~{3,}) ?(?:[A-Za-z][\w+#.:/-]* ?)?(?:(?:(?<= )\w+=|\{).*)?")  # other words are prose
_SCENE_BREAK = re.compile(r"([=~•])(?: ?\1){2,}|⁂")
_DEFINITION = re.compile(r"\[(?!\^)[^\[\]\n]+\]:\s*<?(?:\w+://|mailto:|data:|\.{0,2}/|#|[\w./-]+\w\.[a-z]{2,4}\b)")

_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_GLUED = re.compile(rf"[^\W_{UNSPACED}]|[)\]/\\]")  # after which no emphasis opens
_CLOSER = re.compile(rf"(?<=\S)(?:\*\*|\*(?!\d)|_+(?![^\W{UNSPACED}]))")
_BOLD_IN_WORD = re.compile(rf"\*\*[^\W\d_]+(?:\*\*|{MORE})")
_STRIKE = re.compile(rf"(?:(?<![\w)])|(?<=[{UNSPACED}])(?=~~[\d$€£¥￥]))~~[^\s~]")  # but not 你好~~再见~~
_NOTE = r"\[\^(?!\w-\w)[\w-]{1,40}\]"  # but not [^a-z]
_LABEL = r"\[[^\[\]<]*\]"
_WORDS = rf"(?<![A-Za-z0-9_\])])(?=\[[^\[\]]*(?:[^\W\d_][a-z]|[{UNSPACED}])){_LABEL}"  # not [1][2] or a[i][j]
# Inline rules: the rule that each comes before, its token's type, and what it matches.
_TOKENS = [
    ("text", "html_code", r'<(?:code|pre)(?: \w+="[^"<>]*")*>(?:[^<\n]|\n(?!\[)|</?span(?: \w+="[^"<>]*")*>)*'),
    ("escape", "as_written", rf"{BRACKETED.pattern}|(?<=<mo>)\*|(?<=\x1b)\[|(?<=[A-Za-z])!(?=\[)"),
    ("escape", "as_written", rf"(?<=[A-Za-z0-9_\]]){_LABEL}\([^()/:.#]*\)"),  # handlers[0](event)
    ("escape", "as_written", r"(?:(?<=:)\\|\\[\\\w](?<!_))(?:[\w.-]*\\[*_]?)*\*?"),  # a Windows path
    ("escape", "as_written", r"(?<=[A-Za-z0-9])`+|`(?=[^`]+\s`\w)"),  # it`s, and `so' as an old way to quote
    ("escape", "as_written", r"<(?=[!?][^>]*>)(?!(?i:!--|!doctype|\?xml))"),
    ("link", "note", rf"(?<![^\n]){_NOTE}:"),
    ("link", "image", rf"(?:{_NOTE}|!{_LABEL}{_LABEL})(?!{MORE})"),
    ("link", "reference", rf"({_WORDS})\[\d{{0,2}}\](?![(\[{MORE}])"),  # any other label may be a word
    ("html_inline", "comment", "<!--"),  # which may end in another block
    ("entity", "html_inline", r"</?[A-Za-z]\w*[:_][\w:.-]+(?:\s[^<>]*)?/?>|< *(?i:break)(?:\s[^<>]*=[^<>]*| ?/?)>"),
    ("backticks", "undecided", r"(`+)(?!`)(?![\s\S]*?(?<!`)\1(?!`))"),
    ("entity", "undecided", rf"!?\[(?![^\[\]<`\\]*\][^(\[:{MORE}])|<(?:[A-Za-z/!?]| (?i:break))|(?:< ?|&#?)\w*{MORE}"),
]


def parser() -> MarkdownIt:
    md = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable(["code", "html_block", "autolink"])
    md.normalizeLink, md.validateLink = str, lambda _: True  # type: ignore[method-assign, assignment]
    blocks = {"table": _table, "fence": _fence, "blockquote": _quote, "list": _list, "reference": _definition}
    for name, rule in blocks.items():
        md.block.ruler.at(name, rule, {"alt": ["paragraph"] if name == "table" else ["paragraph", "blockquote"]})
    for before, kind, pattern in _TOKENS:
        md.inline.ruler.before(before, kind, partial(_token, kind, re.compile(pattern)))
    md.inline.ruler.at("emphasis", _emphasis)
    md.inline.ruler.at("strikethrough", _strike)
    md.inline.ruler2.after("balance_pairs", "open_emphasis", _open_emphasis)
    return md


def _line(state: StateBlock, line: int) -> str:
    return state.src[state.bMarks[line] + state.tShift[line] : state.eMarks[line]]


def _undecided(state: StateBlock, line: int) -> bool:
    if is_arriving := state.src.endswith(MORE):
        state.env["undecided"] = min(line, state.env.get("undecided", line))
    return is_arriving


def _list(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Wrapping can put a dash or a number at the start of any line, so a list needs more to show for itself."""
    if not (item := _ITEM.match(_line(state, line))) or state.level > _DEEPEST:
        return False
    if not silent:
        return rules_block.list_block(state, line, end, silent)
    above, is_first = _line(state, line - 1)[-40:], item[1] in ("1.", "1)")
    if state.parentType != "paragraph" or state.listIndent >= 0 or _INTRODUCTION.search(above):
        return True
    after_sentence, after_title = _SENTENCE_END.search(above), line < 2 or _line(state, line - 2)[:1] in "#"
    if is_first and after_sentence:
        return True
    if not (is_first or (item[1] in "-*+" and (after_sentence or after_title))):
        return False
    if not (below := _NEXT_LINE.search(state.src, state.eMarks[line])) or below[1] == MORE:
        _undecided(state, line)
        return False
    return below[1].startswith(("2. ", "2) ") if is_first else f"{item[1]} ")


def _quote(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    is_sum = _line(state, line)[1:2].isdigit()  # >5
    return not is_sum and state.level <= _DEEPEST and rules_block.blockquote(state, line, end, silent)


def _fence(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Tildes that nothing closes are a scene break, like some other rows of marks."""
    written = _line(state, line)
    is_closed = written.startswith("~~~") and f"{written}\n" in state.src[state.eMarks[line] :]
    if is_closed or not _SCENE_BREAK.fullmatch(written):
        return bool(_FENCE.fullmatch(written)) and rules_block.fence(state, line, end, silent)
    if written.startswith("~~~"):
        _undecided(state, line)
    if not silent:
        state.line, state.push("hr", "hr", 0).map = line + 1, [line, line + 1]
    return True


def _definition(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """It needs an address, or "[Ann]: Yes" would be lost. So would a quotation below it, as its title."""
    if not _DEFINITION.match(state.src, state.bMarks[line] + state.tShift[line]):
        return False
    last = state.lineMax
    if not (state.sCount[line + 1] or _line(state, line).endswith(":")):
        state.lineMax = line + 1
    found, state.lineMax = not _undecided(state, line) and rules_block.reference(state, line, end, silent), last
    return found


def _table(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Each row is kept whole, since markdown-it cuts code at a bar, and drops cells that the first row lacks."""
    head = _line(state, line)
    if "|" not in head or _ITEM.match(head) or head.startswith(("#", ">", "```", "~~~")):
        return False
    if not rules_block.table(state, line, end, True):
        if head[0] == "|" and line + 2 >= state.lineMax:
            _undecided(state, line)
        return False
    if silent:  # a stream may have had the line's start as the end of a span, unless it starts with a bar
        return head[0] == "|" or not re.search(r"[*_`\[<]|~~|\\\n", _BOLD.sub(r"\1", state.src[: state.bMarks[line]]))
    end, first = min(end, line + 2 + _MOST_CELLS // head.count("|")), len(state.tokens)
    rules_block.table(state, line, next((n for n in range(line + 2, end) if "|" not in _line(state, n)), end), False)
    rows = [token for token in state.tokens[first:] if token.type == "tr_open" and token.map]
    state.tokens[first:] = [row.copy(type="row", content=_line(state, row.map[0])) for row in rows if row.map]
    state.tokens[first].info = "head"
    if head == f"|{EARLIER}|":  # it only opens again a table that was cut
        del state.tokens[first]
    return True


def _token(kind: str, pattern: re.Pattern[str], state: StateInline, silent: bool) -> bool:
    """What is undecided takes in all that follows it."""
    if (is_undecided := kind == "undecided") and not state.src.endswith(MORE):
        return False
    if silent and not is_undecided and state.src[state.pos] == "[":
        return False  # in a link's words, markdown-it would take it for another link
    if not (found := pattern.match(state.src, state.pos, len(state.src) if is_undecided else state.posMax)):
        return False
    if not silent:
        state.push(kind, "", 0).content = found[1][1:-1] if kind == "reference" else found[0]
    state.pos = state.posMax if is_undecided else found.end()
    return True


def _emphasis(state: StateInline, silent: bool) -> bool:
    """Marks inside a word or a sum open nothing. Those beside Chinese need no space."""
    start = state.pos
    if not emphasis.tokenize(state, silent):
        return False
    opens = not _GLUED.match(state.src[start - 1 : start]) and bool(state.src[state.pos : state.pos + 1].strip())
    opens |= bool(_BOLD_IN_WORD.match(state.src, start))
    for mark in state.delimiters[start - state.pos :]:
        mark.open, mark.close = opens, bool(_CLOSER.match(state.src, start))
    return True


def _strike(state: StateInline, silent: bool) -> bool:
    """Only a pair of tildes counts."""
    start, known = state.pos, len(state.delimiters)
    if not strikethrough.tokenize(state, silent):
        return False
    for mark in state.delimiters[known:]:
        mark.open = bool(_STRIKE.match(state.src, start))
        mark.close = state.pos == start + 2 and bool(state.src[start - 1 : start].strip())
    return True


def _open_emphasis(state: StateInline) -> None:
    closers = {mark.end for mark in state.delimiters}
    for index, mark in enumerate(state.delimiters if state.src.endswith(MORE) else ()):
        if mark.open and mark.end < 0 and index not in closers:
            state.tokens[mark.token].type = "undecided"
