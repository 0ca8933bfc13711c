"""What each chunk says as its author wrote it, with digits and without the lexicon's respellings."""

from bisect import bisect_right
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, chain, pairwise

from f5serve.text.reading import Reading, Sentence


def captions(text: str, spoken: Sequence[str], reading: Reading, language: str | None) -> list[str]:
    """One caption for each of `spoken`, the texts of the chunks that `reading` made of `text`."""
    sentences = list(chain.from_iterable(reading.read(text, reading.language_for(language))))
    if not sentences:
        return [""] * len(spoken)
    all_written, all_spoken = ("".join(side) for side in zip(*sentences, strict=True))
    written_starts = [0, *accumulate(len(sentence.written) for sentence in sentences)]
    spoken_starts = [0, *accumulate(len(sentence.spoken) for sentence in sentences)]
    starts, at = [], 0
    for words in spoken:
        at = all_spoken.index(words, at)
        number = bisect_right(spoken_starts, at) - 1
        starts.append(written_starts[number] + _written_offset(sentences[number], at - spoken_starts[number]))
        at += len(words)
    return [all_written[start:end].strip() for start, end in pairwise([*starts, len(all_written)])]


def _written_offset(sentence: Sentence, offset: int) -> int:
    """A place inside a number or a respelt word moves to its start."""
    if offset == 0 or sentence.spoken == sentence.written:
        return offset
    changes = SequenceMatcher(None, sentence.spoken, sentence.written, autojunk=False).get_opcodes()
    kind, spoken_start, _, written_start, _ = next(change for change in changes if offset < change[2])
    return written_start + (offset - spoken_start if kind == "equal" else 0)
