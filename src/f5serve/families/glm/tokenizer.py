"""ChatGLM4's byte pairs, from tiktoken's file of ranks, and the tokens that GLM-TTS adds to them."""

import re
from base64 import b64decode
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.families.glm.speech_tokenizer import CODES
from f5serve.families.glm.text import PHONEME
from f5serve.families.stock_decoder import read_added_tokens
from f5serve.text.files import read_text

END_OF_TEXT, BEGIN_OF_AUDIO, STOP = "<|endoftext|>", "<|begin_of_audio|>", "<|user|>"
AUDIO = "<|audio_{}|>"
_LEAST_RANKED = 0.99  # of the ids before the first added token
_RANK = re.compile(r"\s*((?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/][A-Za-z0-9+/=]|==))\s+([0-9]{1,9})\s*")
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Tokenizer:
    def __init__(self, ranks: Path, config: Path) -> None:
        with needs_extra("server", "Loading a model"):
            import tokenizers

        self._added = added = read_added_tokens(config)
        if missing := [name for name in (END_OF_TEXT, BEGIN_OF_AUDIO, STOP, AUDIO.format(0)) if name not in added]:
            raise InputError(f"{config} does not add {' or '.join(missing)}")
        self.begin_of_audio, self.stop, self.first_audio = added[BEGIN_OF_AUDIO], added[STOP], added[AUDIO.format(0)]
        if any(added.get(AUDIO.format(code)) != self.first_audio + code for code in range(CODES)):
            raise InputError(f"{config} does not add {AUDIO.format(0)} to {AUDIO.format(CODES - 1)} in a row")

        ids = _read_ranks(ranks)
        if len(ids) < _LEAST_RANKED * added[END_OF_TEXT]:
            raise InputError(
                f"{ranks} has {len(ids):,} tokens, and {config.name} expects {added[END_OF_TEXT]:,}. "
                "It is cut short, so copy or download it again"
            )
        self.size = max(*ids.values(), *added.values()) + 1
        # tiktoken joins any two neighbours that make a token, the lowest rank first.
        splits = ((token[:at], token[at:]) for token in sorted(ids, key=ids.__getitem__) for at in range(1, len(token)))
        merges = [(first, second) for first, second in splits if first in ids and second in ids]
        self._pairs = tokenizers.models.BPE(ids, merges, ignore_merges=True)
        self._words = tokenizers.pre_tokenizers.Split(tokenizers.Regex(_WORDS), "isolated")

    def encode(self, text: str) -> list[int]:
        """Of the added tokens, only phonemes are recognised, so no text can lay out a prompt of its own."""
        ids: list[int] = []
        for index, part in enumerate(PHONEME.split(text)):
            if not index % 2:
                words = (word.encode().decode("latin-1") for word, _ in self._words.pre_tokenize_str(part))
                ids += (token.id for word in words for token in self._pairs.tokenize(word))
            elif part in self._added:
                ids.append(self._added[part])
            else:
                raise InputError(f"text has the phoneme {part}, which this model lacks")
        return ids


def _read_ranks(path: Path) -> dict[str, int]:
    """A token has a character for each of its bytes."""
    ranks = {}
    for line in filter(str.strip, read_text(path, "utf-8").splitlines()):
        if not (found := _RANK.fullmatch(line)):
            raise InputError(f"{path} has the line {line!r:.60}, and each must be a token in base64 and its rank")
        ranks[b64decode(found[1]).decode("latin-1")] = int(found[2])
    return ranks
