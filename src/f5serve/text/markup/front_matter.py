"""The YAML or TOML between two rules with which a Markdown file may open."""

import re

from f5serve.text.markup.source import Reading, Source

_REACH = 20_000  # characters
_RULE = re.compile(r"[\ufeff\n]*(-{1,3}|\+{1,3})? *")
_ENTRIES = {
    "---": r"""(?:["']?\w[\w .-]{0,40}["']?:(?=\s)|[ \t#\]}]|- ).*|""",
    "+++": r"""(?:["']?\w[\w .-]{0,40}["']? ?=|[ \t#\[\]]).*|""",
}
_LINES = {
    rule: re.compile(rf"\n(?P<entries>(?:(?:{entry})\n)*)(?P<last>(?=.{{50}})(?:{entry})|.{{0,50}})")
    for rule, entry in _ENTRIES.items()
}
# "Note: it rained" or "Ann: Hello" between two rules is prose.
_KEY = re.compile(r"""^["']?(?:[a-z][\w.-]*|Title|Author|Date|Tags)["']? *[:=]""", re.MULTILINE)


def skip_front_matter(source: Source) -> Reading[None]:
    opening = yield from source.look(_RULE)
    rule, offset = opening[1], len(opening[0])
    if rule in _LINES and (yield from source.peek(offset)) == "\n":
        lines = yield from source.look(_LINES[rule], _REACH, offset)
        if lines["last"].rstrip() in (rule, "...") and _KEY.search(lines["entries"]):
            source.take(lines.end())
