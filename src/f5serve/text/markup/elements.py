"""What HTML's elements mean to a reader."""

import re

Attributes = dict[str, str | None]

COMMENT = "markdown-comment"  # the element that stands for <!--
THOUGHTS = {"think", "thinking", "thought", "reasoning"}
UNSPOKEN = {*THOUGHTS, COMMENT, "head", "script", "style", "template", "noscript", "svg", "datalist", "rt", "rp"}
_STRUCK = {"s", "del", "strike"}
_EMBEDDED = {"iframe", "video", "audio", "canvas", "object", "noembed", "noframes"}  # they hold only a fallback
SEALED = (UNSPOKEN | _EMBEDDED) - {"rt", "rp"}
RAW_END = re.compile(rf"(?:--!?|</({'|'.join(UNSPOKEN)}))>\Z")
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
SECTIONS = {"h1", "h2", "h3", "h4", "h5", "h6", "hr"}
ROWS = {"table", "caption", "thead", "tbody", "tfoot", "tr"}
_PLAIN_BLOCKS = {
    *SECTIONS, *ROWS, "html", "body", "speak", "main", "article", "section", "header", "footer", "nav", "aside",
    "div", "p", "pre", "center", "blockquote", "figure", "figcaption", "details", "ul", "ol", "li", "dl", "dt", "dd",
}  # fmt: skip
BLOCKS = {*_PLAIN_BLOCKS, "address", "summary", "title", "form", "fieldset", "legend", "option", "button", "dialog"}
_OPEN_LINES = {*_PLAIN_BLOCKS, "b", "i", "u", "em", "strong", "small", "span", "sub", "sup"}
_OFTEN_UNCLOSED = {"p", "li", "dt", "dd", "tr", "td", "th"}
_FLAGS = {
    "hidden", "open", "async", "defer", "checked", "disabled", "selected", "reversed", "nowrap",
    "controls", "autoplay", "loop", "muted", "playsinline", "allowfullscreen",
}  # fmt: skip
# Not opacity:0, at which many pages start the text that they fade in.
_INVISIBLE = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*(?:hidden|collapse)|max-height\s*:\s*0(?![.\d])|line-through)",
    re.IGNORECASE,
)


def needs_no_end(name: str, *, starts_line: bool) -> bool:
    return name in _OFTEN_UNCLOSED or (starts_line and name in _OPEN_LINES)


def is_prose(tag: str, attributes: Attributes, before: str) -> bool:
    """As in <your name>, x<y and z>0, or List<String>."""
    if not attributes:
        return before[-1:].isalnum() and tag.istitle() and len(tag) > 5 and tag[1:-1].lower() not in UNSPOKEN
    return all(value is None for value in attributes.values()) and bool(attributes.keys() - _FLAGS)


def is_hidden(name: str, attributes: Attributes) -> bool:
    style, aria = attributes.get("style") or "", attributes.get("aria-hidden")
    if name in UNSPOKEN or name in _STRUCK or (name in _EMBEDDED and (attributes or name != "object")):
        return True
    if "mathml" in (attributes.get("class") or ""):  # Wikipedia hides a formula's text, and shows a picture of it
        return False
    return (
        (name == "dialog" and "open" not in attributes)
        or "hidden" in attributes
        or aria == "true"
        or bool(_INVISIBLE.search(style))
    )


def is_sentence(words: str) -> bool:
    return words.rstrip().endswith(tuple(".!?。！？"))
