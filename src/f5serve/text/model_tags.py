"""Tags that a model itself understands, such as [breath], <strong> or <|ANG1|>. They reach it as written."""

import re
from functools import cache

from f5serve.text.links import LinkedText
from f5serve.text.marks import has_words
from f5serve.text.markup.signs import OWN_ENDS, OWN_STARTS

_FIRST_PRIVATE = 0x10_0000  # in a plane that has no letters or digits, so no rule reads it
_START = re.compile(r"<[a-z]+>")
_BRACKETS = re.compile(r"\[[^\[\]]{1,40}\]|<\|\w{1,40}\|>")


class ModelTags:
    """While a text is read, one character stands for each tag. The markup reader writes those of `elements`."""

    def __init__(self, tags: tuple[str, ...]) -> None:
        self.elements: dict[str, str] = {}
        for tag, start, end in zip(filter(_START.fullmatch, tags), OWN_STARTS, OWN_ENDS, strict=False):
            self.elements |= {tag: start, f"</{tag[1:]}": end}
        self._signs = {tag: chr(_FIRST_PRIVATE + at) for at, tag in enumerate(filter(_BRACKETS.fullmatch, tags))}
        self._tags = {sign: tag for tag, sign in (self.elements | self._signs).items()}
        self._sign = re.compile(f"[{''.join(self._tags)}]") if self._tags else None

    def hidden(self, sentence: LinkedText) -> LinkedText:
        return sentence.sub(_BRACKETS, self._hide) if self._signs else sentence

    def shown(self, sentence: LinkedText) -> LinkedText:
        """With no words to apply to, an element's tag is dropped."""
        if not self._sign:
            return sentence
        dropped = () if has_words(sentence.text) else self.elements.values()
        return sentence.sub(self._sign, lambda found: "" if found[0] in dropped else self._tags[found[0]])

    def are_all_of(self, text: str) -> bool:
        return bool(self._signs) and has_words(text) and not has_words(_BRACKETS.sub(self._hide, text))

    def _hide(self, brackets: re.Match[str]) -> str:
        return self._signs.get(brackets[0], brackets[0])


model_tags = cache(ModelTags)  # each request with a lexicon has a normaliser of its own
