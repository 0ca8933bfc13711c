"""Normalising a run of combining marks takes the square of its length, so every way in refuses a long one first."""

import sys
import unicodedata
from contextlib import closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from f5serve import InputError, Synthesizer, demo
from f5serve.audio.reference import prepare_reference
from f5serve.bench.wer import count_errors
from f5serve.cli.clips import read_clip
from f5serve.cli.main import app
from f5serve.client.grpc import GrpcClient
from f5serve.client.manifest import read_manifest
from f5serve.core.limits import MAX_COMBINING_MARKS, MAX_TEXT_CHARACTERS
from f5serve.core.options import Options
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.lexicon import Lexicon
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.normaliser import Normaliser
from f5serve.text.screening import is_mark

CLIP = read_clip(None, None)
FLOOD = "a" + "\u0301\u0316" * 20_000
REFUSAL = f"combining marks .* in a row, and the limit is {MAX_COMBINING_MARKS}"


@pytest.fixture(autouse=True)
def _no_long_run_is_normalised(monkeypatch):
    def guarded(call):
        def checked(form, text):
            assert "m" * (MAX_COMBINING_MARKS + 1) not in "".join("m" if is_mark(each) else " " for each in text)
            return call(form, text)

        return checked

    for name in ("normalize", "is_normalized"):
        monkeypatch.setattr(unicodedata, name, guarded(getattr(unicodedata, name)))


def test_every_character_that_decomposes_into_a_mark_counts_as_one():
    decomposing = filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1)))
    leading = {each for each in decomposing if unicodedata.combining(unicodedata.normalize("NFKD", each)[0])}
    assert {"\u0f73", "\uff9e"} <= leading
    assert all(map(is_mark, leading))


@pytest.mark.parametrize(
    "unit",
    [
        *("\u0301\u0316", "\u0f73", "\uff9e", "\u20dd", "\U0001d167"),
        *(f"\u0301{between}\u0316" for between in ("\u200b", "\ufeff", "\xad", "**", "`", "\x1b[0m")),
        *("[\u0301](x)", "\u3099\n", "\u3099\n> "),
    ],
)
def test_a_long_run_is_refused_however_it_is_written(unit):
    text = "a" + unit * 400
    for normaliser in (Normaliser(), Normaliser(alphabet="b")):
        with pytest.raises(InputError, match=REFUSAL):
            normaliser.check(text, "en")
    if "\n" not in unit:  # a transcript's line ends are spaces
        with pytest.raises(InputError, match=f"The reference transcript has .*{REFUSAL}"):
            prepare_reference(replace(CLIP, transcript=text), 24_000)
        with pytest.raises(InputError, match=REFUSAL):
            Vocabulary(" a").speakable(text)


@pytest.mark.parametrize("unit", ["a" + "\u0301" * MAX_COMBINING_MARKS, "a❤\ufe0f", "ae\u0323\u0302 ", "a\u0301\n"])
def test_any_number_of_short_runs_is_read(unit):
    normaliser = Normaliser(alphabet="ae")
    normaliser.check(unit * 150, "en")
    assert "".join(each.spoken for each in next(normaliser.read(unit * 150, "en"))).count("a") == 150


def test_a_lexicon_cannot_bring_a_long_run(tmp_path):
    for line in (f"{FLOOD} = a", f"a = {FLOOD}"):
        (tmp_path / "words.txt").write_text(f"b = c\n{line}\n", "utf-8")
        with pytest.raises(InputError, match=f"line 2 has 40,000 {REFUSAL}"):
            read_lexicon(tmp_path / "words.txt")
    with pytest.raises(InputError, match=REFUSAL):
        Lexicon({FLOOD: "a"})
    with pytest.raises(InputError, match=REFUSAL):
        Normaliser(None, {"长": "\u0301\u0316"}, "a").check("я" + "长" * 400, "none")


@pytest.mark.parametrize(("line", "column"), [("a|{}|{}|Hi.", "prompt_text"), ("a|Hi.|{1}|{0}", "gt_text")])
def test_a_manifest_names_the_line_and_column(tmp_path, line, column):
    (tmp_path / "list.txt").write_text(line.format(FLOOD, demo.clip()[0]), "utf-8")
    with pytest.raises(InputError, match=f"line 1: {column} has 40,000 {REFUSAL}"):
        read_manifest(tmp_path / "list.txt")


def test_a_text_to_be_scored_is_refused():
    with pytest.raises(InputError, match=REFUSAL):
        count_errors(FLOOD, "a")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([FLOOD], "40,000 combining marks"),
        (["--file=book.txt"], "40,000 combining marks"),
        (["a\udcff", "--subtitles=srt"], "not valid Unicode"),
    ],
)
def test_say_refuses_before_it_looks_for_the_model(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "book.txt").write_text(FLOOD, "utf-8")
    result = CliRunner().invoke(app, ["say", *words, "--model=./missing"], catch_exceptions=False)
    assert result.exit_code == 1
    assert cause in result.stderr


def test_the_python_api_refuses(micro_model):
    tts = Synthesizer.load(micro_model.model, device="cpu")
    with pytest.raises(InputError, match=REFUSAL):
        tts.speak(FLOOD[:MAX_TEXT_CHARACTERS])
    with pytest.raises(InputError, match=REFUSAL):
        next(tts.stream(FLOOD))
    with pytest.raises(InputError, match=REFUSAL):
        tts.voice(demo.clip()[0], FLOOD[:5_000])


def test_both_triton_models_refuse(micro_server):
    with closing(GrpcClient(micro_server.grpc)) as client:
        for text, clip in ((FLOOD[:MAX_TEXT_CHARACTERS], CLIP), ("Hi.", replace(CLIP, transcript=FLOOD[:5_000]))):
            with pytest.raises(InputError, match=REFUSAL):
                client.speak(text, clip, Options()).result()
            with pytest.raises(InputError, match=REFUSAL):
                next(client.stream(text, clip, Options()))


def test_a_chunk_that_its_caller_planned_has_a_limit_too():
    with pytest.raises(InputError, match="20,001 characters, and the limit is 20,000"):
        Vocabulary(" a").plain("a" * 20_001)
