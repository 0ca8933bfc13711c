"""What each chunk says as its author wrote it, with digits and without the lexicon's respellings."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise

from f5serve.text.alignment import find_place
from f5serve.text.alphabets import UNSPACED
from f5serve.text.normaliser import Normaliser, Sentence, guess_language

# A number takes the word after it, which may change its reading, as in "$5 million" and "2024年".
_WORD = re.compile(rf"[^ {UNSPACED}]{{1,30}}(?:(?<=\d) ?[^ \d]{{1,10}})? *|. *", re.DOTALL)
_FOLLOWING = 30  # characters after a cut that help to place it


def captions(text: str, spoken: Sequence[str], normaliser: Normaliser, language: str | None) -> list[str]:
    """One caption for each of `spoken`, the texts of the chunks that `normaliser` made of `text`."""
    language = normaliser.language_for(language)
    sentences = list(chain.from_iterable(normaliser.read(text, language)))
    all_written, all_spoken = "".join(each.written for each in sentences), "".join(each.spoken for each in sentences)
    if not all_spoken:
        return [""] * len(spoken)
    written_starts = [0, *accumulate(len(sentence.written) for sentence in sentences)]
    spoken_starts = [0, *accumulate(len(sentence.spoken) for sentence in sentences)]
    cuts, at = defaultdict(list), 0
    for words in spoken:
        at = all_spoken.index(words, at)
        number = bisect_right(spoken_starts, at) - 1
        cuts[number].append(at - spoken_starts[number])
        at += len(words)
    starts = [
        written_starts[number] + offset
        for number, offsets in cuts.items()
        for offset in _written_offsets(sentences[number], offsets, normaliser, language)
    ]
    return [all_written[start:end].strip() for start, end in pairwise([*starts, len(all_written)])]


def _written_offsets(sentence: Sentence, offsets: list[int], normaliser: Normaliser, language: str) -> Iterator[int]:
    """Where each place in the spoken sentence is in the written one. One inside a respelt word moves to its start.

    Each written word is read by itself. That is close to the spoken sentence, and says which word a place is in.
    """
    written, spoken = sentence
    if offsets == [0] or spoken == written:
        yield from offsets
        return
    language = guess_language(written) if language == "auto" else language
    words = _WORD.findall(written)
    said = {word: normaliser.spoken(word, language) for word in set(words)}
    rough = "".join(map(said.__getitem__, words))
    written_starts = [0, *accumulate(map(len, words))]
    rough_starts = [0, *accumulate(len(said[word]) for word in words[:-1])]
    word_starts, at = set(rough_starts), 0
    for previous, offset in pairwise([0, *offsets]):
        ahead = rough[at : at + 2 * (offset - previous + _FOLLOWING)]
        places: Sequence[int] = range(len(ahead) + 1 if offset else 0)
        if spoken[offset - 1] == " ":
            places = [place for place in places if at + place in word_starts or rough[at + place - 1] == " "]
        at += find_place(ahead, places, spoken[previous:offset], spoken[offset : offset + _FOLLOWING])[0]
        index = bisect_right(rough_starts, at) - 1
        rest = said[words[index]][at - rough_starts[index] :]
        yield written_starts[index + 1] - len(rest) if words[index].endswith(rest) else written_starts[index]
