"""Fuzz what f5serve parses itself. It needs atheris, which is no dependency: `pip install atheris`.

    python -m benchmarks.fuzz text|lexicon|manifest|vocabulary|keys [CORPUS_FOLDER] -max_total_time=180

What follows the target's name goes to libFuzzer. A finding is any exception but an F5ServeError, a broken promise,
or an input that is slow for its length, unless its cost grows in step with it. libFuzzer then saves the input, and
exits with a status other than 0.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["f5serve"]):
    from benchmarks.scaling import MAX_RATIO
    from f5serve.client.manifest import read_manifest
    from f5serve.core.errors import F5ServeError
    from f5serve.core.settings import TOKENIZERS
    from f5serve.families.f5.vocabulary import Vocabulary, read_tokens
    from f5serve.gateway.keys import Keys
    from f5serve.streaming.chunker import Chunker, plan_chunks
    from f5serve.text.lexicon_file import read_lexicon
    from f5serve.text.normaliser import Normaliser
    from f5serve.text.paragraphs import paragraphs
    from tests.support.texts import letters, plan_job_chunks, request

STRETCH = 5_000  # bytes: more than two windows of the sentence splitter
SLOW_SECONDS = (0.5, 0.001)  # of CPU for any input, and for each of its bytes; the instruments slow everything down
LANGUAGES = ("en", "auto", "none", "zh", "ja", "de", "el", "hi")
SAMPLE = "Dr. Nguyen’s café paid $12.50. ΟΔΟΣ ﬁ ｶﾞ e\u0301 你好，今日は。"
VOCABULARY = Vocabulary([*map(chr, range(32, 127)), *"éςの日", "yi1", "ni3"])
# The fuzzer cannot see into a regular expression, so it is told the words that those look for.
WORDS = (
    *"$€£¥%°½×±−–—…“”’「」（）。，！？；।؟·•℃年月日第点长一不のｶﾞΣİßﬁ²٣１①〇é🎉",
    *"\u0301\u0316\u0f73\u3099\u200b\u200d\ufe0f\ufeff\u2029\u2028\u3000\x85\xa0\U000e0100\U00020000",
    *("Dr. ", "p.m.", " am", "May ", "Sept. ", "1st", "1984", "1,000", "12.50", "3:45", "1/2", "555-0142", "pin "),
    *("km", "bn", " million", "No. ", "'s", "[a](b)", "**", "```", "\n\n", "\n- ", "\n> ", "\n# ", "\x1b[0m", "..."),
    *(" = ", "\t", "\r\n", "# lexicon version 1\n", "a|b|a.wav|c\n", "a.wav", "~/", "../", "1-2-3\t", "name:secret"),
)


def text(data: bytes, _: Path) -> None:
    """The first byte chooses the options."""
    choice, written = sum(data[:1]), data[1:].decode(errors="ignore")
    normaliser = Normaliser(
        LANGUAGES[choice % 8], {"a b": "c", "长": "常 1"}, VOCABULARY.alphabet if choice & 8 else None
    )
    asked = request(normaliser, speed=0.25 if choice & 16 else 1.0, duration=5.0 if choice >= 240 else None)
    way = choice // 32 % 3
    chunks = plan_job_chunks(written, *asked) if way == 2 else plan_chunks(written, *asked, streaming=bool(way))
    spoken = [chunk.text for chunk in chunks]
    if way == 1:
        chunker, fed = Chunker(*asked, streaming=True), []
        for start in range(0, len(written), step := 1 + len(written) // 100):
            chunker.feed(written[start : start + step])
            fed += chunker.ready()
        chunker.flush()
        fed += chunker.ready()
        assert letters("".join(chunk.text for chunk in fed)) == letters("".join(spoken)), "pieces gave other words"
    read = "".join(
        each.written for each in chain.from_iterable(normaliser.read(written, normaliser.language_for(None)))
    )
    assert read == "".join(paragraphs(written)), "the sentences do not add up to the paragraphs"
    for chunk in spoken:
        VOCABULARY.encode(VOCABULARY.plain(chunk), japanese=choice % 8 == 4)


def lexicon(_: bytes, file: Path) -> None:
    entries = read_lexicon(file)
    normaliser = Normaliser("en", entries, VOCABULARY.alphabet)
    plan_job_chunks(" ".join([SAMPLE, *entries]), *request(normaliser))


def manifest(_: bytes, file: Path) -> None:
    for utterance in read_manifest(file):
        assert (file.parent / f"{utterance.id}.wav").parent == file.parent, "an output would leave its folder"


def vocabulary(data: bytes, file: Path) -> None:
    tokens = read_tokens(file, Path("model.safetensors"), max(1, data.count(b"\n") + len(data) % 3 - 1))
    model = Vocabulary(tokens, TOKENIZERS[len(tokens) % len(TOKENIZERS)])
    assert all(0 <= token < len(tokens) for token in model.encode(model.plain(SAMPLE + "".join(tokens))))
    Normaliser(alphabet=model.alphabet).check(SAMPLE, "auto")


def keys(data: bytes, file: Path) -> None:
    Keys.gather(None, file).caller(data[:40].decode(errors="ignore"))


TARGETS = {target.__name__: target for target in (text, lexicon, manifest, vocabulary, keys)}


def stretched(data: bytes, size: int) -> bytes:
    """What lies between two bytes 0xFF is repeated, since slow inputs are long ones, and libFuzzer favours short."""
    start, *rest = data.split(b"\xff", 2)
    return start + rest[0] * (size // len(rest[0])) + rest[1] if len(rest) == 2 and rest[0] else data


def fuzz(target: Callable[[bytes, Path], None], flags: list[str], folder: Path) -> None:
    file, words = folder / "input.txt", folder / "words.dict"
    words.write_text("".join('"{}"\n'.format("".join(f"\\x{byte:02x}" for byte in word.encode())) for word in WORDS))
    (folder / "a.wav").touch()
    Normaliser("auto").warm_up()
    VOCABULARY.encode(SAMPLE)

    def timed(data: bytes) -> float:
        file.write_bytes(data)
        began = time.process_time()
        with suppress(F5ServeError):
            target(data, file)
        return time.process_time() - began

    def attempt(data: bytes) -> None:
        long, short = stretched(data, STRETCH), stretched(data, STRETCH // 10)
        if (seconds := timed(long)) > SLOW_SECONDS[0] + SLOW_SECONDS[1] * len(long):
            assert short != long and seconds < MAX_RATIO * timed(short), f"{len(long)} bytes took {seconds:.1f} s"

    atheris.Setup(["fuzz", f"-dict={words}", "-timeout=30", "-print_final_stats=1", *flags], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        fuzz(TARGETS[sys.argv[1]], sys.argv[2:], Path(name))
