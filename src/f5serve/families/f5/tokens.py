"""A model's vocab.txt: one token a line, in the order of their ids."""

from f5serve.core.errors import InputError
from f5serve.families.f5.locate import ModelFiles
from f5serve.text.files import read_text

_PADDING = " \t"


def read_tokens(files: ModelFiles, size: int) -> list[str]:
    """Only a newline ends a line, since any other character may be a token."""
    lines = read_text(files.vocab).removesuffix("\n").split("\n")
    while len(lines) > size and not lines[-1].strip(_PADDING):
        lines.pop()
    tokens = _unpadded(lines)
    tokens[0] = tokens[0] or " "  # editors trim the space that comes first
    if len(tokens) != size and len(set(tokens)) == size:
        return tokens[:size]  # upstream gives a repeated token no row, so lines past the last row were never learnt
    if len(tokens) != size:
        raise InputError(
            f"{files.weights} has {size + 1:,} text embedding rows, which fit a vocabulary of {size:,} lines, "
            f"but {files.vocab} has {len(tokens):,}. Pass the vocabulary that it was trained with as --vocab"
        )
    return tokens


def _unpadded(lines: list[str]) -> list[str]:
    """Without trailing spaces and tabs, though either may be a token by itself."""
    shared = min(len(line) - len(line.rstrip(_PADDING)) for line in lines)
    lines = [line[: len(line) - shared] for line in lines]
    written = set(lines)
    trimmed = [line[:1] + line[1:].rstrip(_PADDING) for line in lines]
    # Where a file has both "a" and "a ", training used the first, and the second must not take its id.
    return [line if token in written else token for line, token in zip(lines, trimmed, strict=True)]
