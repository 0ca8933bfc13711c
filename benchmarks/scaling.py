"""Ten times the input costs about ten times as much: CPU time for ordinary and hostile text, at two sizes.

    python -m benchmarks.scaling [--only PART_OF_A_NAME]

Each row has the milliseconds at a tenth of the size and at the full size, and their ratio. `hold` is the longest time
for which no other thread could run, and `step` the longest from one sentence to the next, both at the full size.
It exits with status 1 if a ratio is above 20. A cost that grew as the square would have 100.
"""

import random
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import typer

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.books.reading import read_book
from f5serve.cli.main import main
from f5serve.client.manifest import read_manifest
from f5serve.core import limits
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.gateway.voices.cut import cut_transcript
from f5serve.streaming.chunker import Chunker, plan_chunks
from f5serve.streaming.model_info import F5_TTS
from f5serve.text.files import read_text
from f5serve.text.lexicon import Lexicon
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.normaliser import Normaliser
from tests.support.epubs import epub_files, write_epub
from tests.support.texts import passage, plan_job_chunks, request

MAX_RATIO = 20.0  # of the cost of an input to that of a tenth of it
NOISE_MS = 2.0  # a shorter time at the small size counts as this
STREAMED = limits.MAX_STREAMED_CHARACTERS
FED = 40_000  # a character at a time; a tenth of it is still two windows of the sentence splitter
FILE = 2_000_000

Work = Callable[[], object]
Text = Callable[[int], str]


class Case(NamedTuple):
    name: str
    size: int
    prepare: Callable[[int], Work]  # what it does itself is not timed
    text: Text | None = None  # for `step`


def repeated(unit: str, start: str = "", end: str = "") -> Text:
    return lambda size: start + (unit * (size // len(unit) + 1))[: size - len(start) - len(end)] + end


def numbered(line: str) -> Text:
    return lambda count: "".join(map(line.format, range(count)))


def drawn(word: Callable[[random.Random], str]) -> Text:
    def text(size: int) -> str:
        source = random.Random(size)
        return "".join(word(source) for _ in range(size))[:size]

    return text


ASTRAL_MARKS = [chr(code) for code in chain(range(0xE0100, 0xE01F0), range(0x1DA00, 0x1DA37))]
UNSORTED_MARKS = "\u0301" * (limits.MAX_COMBINING_MARKS // 2) + "\u0f73" * (limits.MAX_COMBINING_MARKS // 2)
TEXTS = {
    "English": repeated(passage(50) + " "),
    "English, wrapped": repeated("The ferry left on 5 May 1984, and\nwe paid $12.50. Dr. Lee did not.\n\n"),
    "Chinese": repeated("今天天气很好，我们去公园散步吧。共有47人。"),
    "Japanese": repeated("今日は晴れです。さんぽにいきましょう。"),
    "Hindi": repeated("यह एक किताब है। वह घर जा रहा है। "),
    "Korean in parts": repeated("\u1112\u1161\u11ab\u1100\u1173\u11af "),
    "Markdown": repeated("# Title\n\n- **one** [link](http://a.b/c) 🎉\n> `two`\n"),
    "one run of marks": repeated("\u0316\u0301", "a"),
    "runs of marks at the limit": repeated("я" + UNSORTED_MARKS),
    "marks between invisibles": repeated("\u0316\u200b\u0301*", "a"),
    "half-width marks": repeated("\uff9e\u0301", "ｶ"),
    "marks above U+FFFF": drawn(lambda source: "abcdefg" + source.choice(ASTRAL_MARKS)),
    "every letter differs": lambda size: "".join(chr(0x10000 + index) for index in range(size)),
    "every accent differs": drawn(lambda source: "a" + "".join(chr(source.randrange(0x300, 0x340)) for _ in "123")),
    "one word": repeated("x"),
    "one Chinese word": repeated("长"),
    "no full stop": repeated("the "),
    "tiny sentences": repeated("A! "),
    "abbreviations": repeated("Dr. "),
    "open quotes": repeated("「。“"),
    "brackets": repeated("[a](", "a"),
    "tags in a row": repeated("[pause:0] ", end="a"),
    "links": repeated("[a](b)"),
    "emphasis": repeated("a*"),
    "emoji": repeated("🎉 ", "a"),
    "spaces": repeated(" ", "a", "a"),
    "blank lines": repeated("\n", end="a"),
    "short lines": repeated("a\n"),
    "paragraphs with no words": repeated("*\n\n", end="a"),
    "quote marks": repeated("> ", end="1"),
    "one number": repeated("1"),
    "numbers": drawn(lambda source: f"{source.randrange(10**6)} "),
    "money": repeated("1$"),
    "times": repeated("1:00 "),
    "codes": repeated("111-", "pin "),
    "fractions": repeated("½"),
    "Chinese numbers": repeated("1", "共"),
}
FILES = {
    "prose": TEXTS["English, wrapped"],
    "returns": repeated("\r"),
    "one line": repeated("a"),
    "signs": repeated("=|\t"),
    "marks": repeated("\u0316\u0301", "a", "=a|a|a|a"),
}
BOOKS = {
    "headings": repeated("# One\n\nIt rained.\n\n"),
    "headings with no words": repeated("#  \n"),
    "chapter lines": repeated("Chapter 1\n\nIt rained.\n\n"),
    "a list of contents": repeated("Chapter 1\n"),
    "open comments": repeated("<!-- "),
    "fences": repeated("```\n"),
    "tags": repeated("[voice:a] "),
}
PAGES = {"paragraphs": "<p>It rained.</p>", "headings": "<h1>One</h1>", "notes": 'It<sup><a href="#n">1</a></sup>'}


@cache
def vocabulary() -> Vocabulary:
    letters = map(chr, chain(range(32, 127), range(0x900, 0x980), range(0x3041, 0x3097)))
    return Vocabulary([*letters, *"今日晴한글я", "yi1"])


@cache
def normaliser() -> Normaliser:
    return Normaliser("auto", {"harbour": "har bur", "重庆": "崇庆"}, vocabulary().alphabet)


def planning(text: Text, size: int, reader: Callable[[], Normaliser] = normaliser) -> Work:
    written, chosen = text(size), reader()
    return lambda: deque(plan_chunks(written, *request(chosen), streaming=True), 0)


def feeding(text: Text, size: int) -> Work:
    written = text(size)

    def work() -> None:
        chunker = Chunker(*request(normaliser()), streaming=True)
        for character in written:
            chunker.feed(character)
            deque(chunker.ready(), 0)
        chunker.flush()
        deque(chunker.ready(), 0)

    return work


def tokenising(text: Text, size: int) -> Work:
    written = text(size)
    return lambda: vocabulary().encode(vocabulary().plain(written))


def subtitling(text: Text, size: int) -> Work:
    written = text(size)
    return lambda: [chunk.written for chunk in plan_job_chunks(written, *request(normaliser()))]


def referring(text: Text, size: int) -> Work:
    return partial(prepare_reference, Clip(*decode(demo.clip()[0]), text(size)), F5_TTS.sample_rate)


def cutting(text: Text, size: int) -> Work:
    transcript = text(size)
    return partial(cut_transcript, transcript, transcript[: size // 3], transcript[size // 3 : size // 2])


def entries(count: int) -> dict[str, str]:
    """Words and phrases of every length that is allowed, and Chinese words."""
    source = random.Random(0)
    lengths = [source.randint(3, 12) if index % 100 else index // 100 % 1000 + 1 for index in range(count)]
    scripts = ("etaoinshr ", "今天气很好我们去公园散步")
    return {"".join(source.choices(scripts[index % 3 == 0], k=length)): "word" for index, length in enumerate(lengths)}


def respelling(text: Text, size: int) -> Work:
    """The lexicon grows with the text."""
    return partial(Lexicon(entries(size)).apply, text(size))


def file_reading(folder: Path, reader: Callable[[Path], object], text: Text, size: int) -> Work:
    path = folder / f"{size}.txt"
    path.write_bytes(text(size).encode())
    return partial(reader, path)


def epub_reading(folder: Path, unit: str, size: int) -> Work:
    body = unit * (size // len(unit))
    return partial(read_book, write_epub(folder / f"{size}.epub", epub_files({"a.xhtml": body})))


def cases(folder: Path) -> Iterator[Case]:
    for name, text in TEXTS.items():
        yield Case(
            f"plan: {name}", STREAMED // 5 if name == "Chinese numbers" else STREAMED, partial(planning, text), text
        )
    for name, text in TEXTS.items():
        yield Case(f"feed: {name}", FED, partial(feeding, text))
    wordy = cache(lambda: Normaliser(None, {"x": passage(150)[: limits.MAX_LEXICON_CHARACTERS]}))
    yield Case("plan: long respellings", 2_000, partial(planning, repeated("x "), reader=wordy))
    for name in ("English", "Chinese", "Hindi", "one Chinese word", "one run of marks", "every accent differs"):
        yield Case(f"tokens: {name}", limits.MAX_TEXT_CHARACTERS, partial(tokenising, TEXTS[name]))
    for name in ("English", "one run of marks", "runs of marks at the limit", "marks between invisibles"):
        yield Case(f"transcript: {name}", limits.MAX_TRANSCRIPT_CHARACTERS, partial(referring, TEXTS[name]))
    for name in ("English", "Chinese", "one Chinese word", "emoji", "tiny sentences"):
        yield Case(f"cut: {name}", limits.MAX_TRANSCRIPT_CHARACTERS, partial(cutting, TEXTS[name]))
    for name in ("English, wrapped", "Chinese", "numbers", "one number", "money", "Chinese numbers"):
        yield Case(f"subtitles: {name}", 20_000, partial(subtitling, TEXTS[name]))
    yield Case("subtitles: one sentence of numbers", 2_000, partial(subtitling, TEXTS["numbers"]))
    for name in ("English", "Chinese", "one Chinese word"):
        yield Case(f"lexicon: {name}", STREAMED, partial(respelling, TEXTS[name]))
    yield Case("lexicon: building", STREAMED, lambda size: partial(Lexicon, entries(size)))
    for reader in (read_text, read_lexicon, read_manifest):
        for name, text in FILES.items():
            yield Case(f"{reader.__name__}: {name}", FILE, partial(file_reading, folder, reader, text))
    for name, text in (FILES | BOOKS).items():
        yield Case(f"read_book: {name}", STREAMED, partial(file_reading, folder, read_book, text))
    for name, unit in PAGES.items():
        yield Case(f"read_book: EPUB of {name}", STREAMED, partial(epub_reading, folder, unit))
    for reader, line in ((read_lexicon, "word{} = spoken\n"), (read_manifest, f"{{}}|Words.|{demo.clip()[0]}|Text.\n")):
        yield Case(f"{reader.__name__}: entries", STREAMED, partial(file_reading, folder, reader, numbered(line)))


def milliseconds(work: Work) -> float:
    """A refusal is timed like an answer."""
    began = time.thread_time()
    with suppress(InputError):
        work()
    return 1000 * (time.thread_time() - began)


def timed_beside_a_thread(work: Work) -> tuple[float, float]:
    """The milliseconds of `work`, and the most of them that went by between two turns of another thread."""
    done, ticks = threading.Event(), [time.process_time()]

    def tick() -> None:
        while not done.wait(0.001):
            ticks.append(time.process_time())
        ticks.append(time.process_time())

    other = threading.Thread(target=tick)
    other.start()
    try:
        spent = milliseconds(work)
    finally:
        done.set()
        other.join()
    return spent, 1000 * max(later - earlier for earlier, later in pairwise(ticks))


def longest_step(text: str) -> float | None:
    try:
        normaliser().check(text, "auto")
    except InputError:
        return None
    longest, last = 0.0, time.thread_time()
    for _ in chain(chain.from_iterable(normaliser().read(text, "auto")), [None]):
        longest, last = max(longest, time.thread_time() - last), time.thread_time()
    return 1000 * longest


def measure(case: Case) -> float:
    small, large = case.prepare(case.size // 10), case.prepare(case.size)
    milliseconds(small)
    for _ in range(3):  # a busy host can stretch one measurement, but hardly three
        long, hold = timed_beside_a_thread(large)
        short = milliseconds(small)  # second, so that the caches hold nothing of it
        if (ratio := long / max(short, NOISE_MS)) <= MAX_RATIO:
            break
    step = longest_step(case.text(case.size)) if case.text else None
    figures = f"{case.size:10,}{short:9.1f}{long:9.1f}{ratio:7.1f}{hold:7.0f}{'' if step is None else f'{step:7.0f}'}"
    print(f"{case.name:42}{figures}", flush=True)
    return ratio


def scaling(only: str = "") -> None:
    sys.setswitchinterval(0.001)
    normaliser().warm_up()
    vocabulary().encode("你好")
    print(f"{'':42}{'size':>10}{'tenth':>9}{'full':>9}{'ratio':>7}{'hold':>7}{'step':>7}")
    with tempfile.TemporaryDirectory() as folder:
        ratios = {case.name: measure(case) for case in cases(Path(folder)) if only in case.name}
    if not ratios:
        raise InputError(f"No case has {only!r} in its name")
    print(f"The highest of {len(ratios)} ratios is {max(ratios.values()):.1f}")
    if steep := [name for name, ratio in ratios.items() if ratio > MAX_RATIO]:
        print(f"More than linear: {'; '.join(steep)}")
        raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False)
    app.command()(scaling)
    main(app, "scaling")
