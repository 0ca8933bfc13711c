"""Text as the language model reads it: Qwen2's byte pairs, and the tags that CosyVoice adds to them."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from f5serve.checkpoint.config import read_json
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.families.stock_decoder import read_added_tokens
from f5serve.text.alphabets import HAN, KANA, KANJI
from f5serve.text.files import read_text

END_OF_PROMPT = "<|endofprompt|>"
_LEAST_MERGED = 0.99  # of the tokens longer than a byte. A few may be special ones, which no merge makes
# The first byte of a Chinese character. The published merges never join two, though Qwen2's vocabulary has such words.
_CHINESE_BYTE = re.compile("[\xe4-\xe9]")
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _arpabet() -> list[str]:
    vowels, consonants = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW", "B CH D DH F G HH JH K L M N NG P R S SH T TH"
    stressed = [vowel + stress for vowel in vowels.split() for stress in ("", *"012")]
    return sorted([*stressed, *consonants.split(), *"VWYZ", "ZH"])


def _pinyin() -> list[str]:
    initials = [*"bcdfghjklmnpqrstwxyz", "ch", "sh", "zh"]
    toneless = "a ai an ang ao e ei en eng i ian in ing iu o ong ou u uang ue un uo"
    marked = (  # the star is where the tone's mark goes
        "a* a*i a*n a*ng a*o e* e*i e*n e*ng e*r i* i*n i*ng o* o*ng o*u u* u*n ü* "
        "ia* ia*n ia*ng ia*o ie* io*ng iu* ua* ua*i ua*n ua*ng ue* ui* uo*"
    )
    toned = {
        unicodedata.normalize("NFC", each)
        for tone in "\u0304\u0301\u030c\u0300"
        for each in marked.replace("*", tone).split()
    }
    return sorted({*initials, *toneless.split(), *toned, "vè"} - {"ēr", "ǖ"})


# No published file lists them, and each one's place gives its id.
_EVENTS = (
    "[breath] <strong> </strong> [noise] [laughter] [cough] [clucking] [accent] [quick_breath] <laughter> </laughter> "
    "[hissing] [sigh] [vocalized-noise] [lipsmack] [mn]"
)
EVENT_TAGS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", END_OF_PROMPT, *_EVENTS.split())  # CosyVoice 2 has no more
TAGS = (*EVENT_TAGS, "<|endofsystem|>", *(f"[{sound}]" for sound in _arpabet() + _pinyin()))

_WIDE = f"[{HAN}\u3001-\u303f\uff01-\uff65]"
_CHINESE = [
    (re.compile(pattern), written)
    for pattern, written in {
        " - ": "，",
        "²": "平方",
        "³": "立方",
        f" (?={_WIDE})|(?<={_WIDE}) ": "",
        r"(?<![A-Za-z\d])\.|\.(?![A-Za-z\d])": "。",
        "[（）【】`]": "",
        "——": " ",
    }.items()
]
_HAS_KANA = re.compile(f"[{KANA}]")
_COMMAS, _STOPS, _QUOTES = ",，、 ", tuple(".?!;:。？！；：…"), "\"'”’」』»"


def spoken_tags(tags: Sequence[str]) -> tuple[str, ...]:
    """Those that lay out the prompt are left out, so in a user's text they are ordinary characters."""
    return tuple(tag for tag in tags if not tag.startswith("<|"))


class Tokenizer:
    def __init__(self, vocab: Path, merges: Path, config: Path, tags: Sequence[str]) -> None:
        with needs_extra("server", "Loading a model"):
            import tokenizers
            from tokenizers import pre_tokenizers

        ids = read_json(vocab)
        lines = [line.split() for line in read_text(merges, "utf-8").splitlines() if not line.startswith("#version")]
        if odd := next((line for line in lines if len(line) not in (0, 2)), None):
            raise InputError(f"{merges} has the line {' '.join(odd)!r:.60}, and each must be two tokens")
        pairs = [(first, second) for first, second in filter(None, lines)]
        longer = {token for token in ids if len(token) > 1 and not _CHINESE_BYTE.search(token)}
        if (merged := len(longer.intersection(map("".join, pairs)))) < _LEAST_MERGED * len(longer):
            raise InputError(
                f"{merges} has merges for {merged:,} of the {len(longer):,} tokens in {vocab.name} that need one. "
                "It is cut short, so copy or download it again"
            )
        try:
            self._pairs = tokenizers.Tokenizer(tokenizers.models.BPE(ids, pairs))
        except Exception as error:  # the library raises nothing narrower
            raise InputError(f"{vocab} and {merges.name} do not make a tokenizer: {error}") from None
        self._pairs.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(tokenizers.Regex(_QWEN_WORDS), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        ids |= read_added_tokens(config)
        self.tags = {tag: ids.setdefault(tag, len(ids)) for tag in tags}
        self._spoken_tag = re.compile(f"({'|'.join(map(re.escape, spoken_tags(tags)))})")
        self.size = max(ids.values()) + 1

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for index, part in enumerate(self._spoken_tag.split(unicodedata.normalize("NFC", text))):
            ids += [self.tags[part]] if index % 2 else self._pairs.encode(part).ids
        return ids

    def preamble(self, system_prompt: str, instructions: str) -> list[int]:
        words = f"{system_prompt} {instructions}".strip()
        return [*self.encode(words), self.tags[END_OF_PROMPT]] if words else []


def closed(text: str) -> str:
    """A chunk's text in the form that the model learnt from. It ends with a stop, or the model may speak on."""
    text = " ".join(text.split())
    if KANJI.search(text) and not _HAS_KANA.search(text):
        for pattern, written in _CHINESE:
            text = pattern.sub(written, text)
    text = text.rstrip(_COMMAS)
    if not text or text.rstrip(_QUOTES).endswith(_STOPS):
        return text
    return text + ("。" if KANJI.search(text) or _HAS_KANA.search(text) else ".")
