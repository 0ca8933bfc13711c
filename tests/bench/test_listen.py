"""`f5serve check --listen`. The demo voice and Whisper show what it catches, and doubles show the rest quickly."""

import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from f5serve import demo
from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import decode
from f5serve.bench import listen
from f5serve.cli.main import app
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SetupError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.eager import EagerEngine
from f5serve.families.registry import open_family
from f5serve.runtime import pipeline

pytestmark = pytest.mark.slow

WHISPER = "openai/whisper-base"
TEXT = "Please let me know if you need anything."
CPU = torch.device("cpu")
load_whisper = cache(Transcriber)


class Faulty(EagerEngine):
    """Runs only the first block, and in float32 whatever it claims."""

    def __init__(self, network, device):
        super().__init__(network, device, "fp32", 4096)
        self.name, self.precision = "tensorrt", "fp16"
        del self._dit.blocks[1:]


class Overflowing(Faulty):
    def velocity(self, x, condition, time, layout):
        return x * float("nan")


def refused(network, device):
    raise SetupError("The tensorrt engine cannot serve: its worst frame is off")


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(listen, "OPTIONS", Options(steps=7, seed=1))
    monkeypatch.setattr(listen, "Transcriber", load_whisper)


@pytest.fixture
def plant(monkeypatch):
    """Makes a double the tensorrt engine, as if it had passed its parity check."""

    def plant(double):
        def open_engine(family, real=pipeline.open_engine):
            return double(family.load_network(), CPU) if family.settings.engine == "tensorrt" else real(family)

        monkeypatch.setattr(pipeline, "open_engine", open_engine)

    return plant


@pytest.fixture
def hear(monkeypatch):
    """Makes Whisper hear these transcripts in turn."""

    def hear(*transcripts):
        remaining = iter(transcripts)
        monkeypatch.setattr(Transcriber, "transcribe", lambda *_, **__: next(remaining))

    return hear


def run(settings):
    """Whether it passed, and what it printed."""
    lines, (samples, rate) = [], decode(demo.clip()[0])
    clip = Clip(samples[: int(1.8 * rate)], rate, "Good morning, everyone.")  # short, to be quick
    listener = listen.Listener(clip, TEXT, "en", WHISPER, Path("audio"))
    passed = listener.listen(open_family(replace(settings, device="cpu")), lines.append)
    print(report := "\n".join(lines))
    return passed, report


def check(model, *flags):
    flags = ["--model", model, "--device", "cpu", "--engine", "torch", *flags]
    return CliRunner().invoke(app, ["check", *map(str, flags)], catch_exceptions=False)


def rates(report):
    return [int(rate) for rate in re.findall(r"word error rate (\d+)%", report)]


def test_a_shuffled_vocabulary_is_blamed_on_the_settings():
    tokens = (demo.CHECKPOINT_DIR / "vocab.txt").read_text().splitlines()
    random.Random(0).shuffle(tokens)
    Path("vocab.txt").write_text("\n".join(tokens))
    passed, report = run(Settings(model="demo", vocab="vocab.txt"))
    [rate] = rates(report)
    assert not passed and rate > 70
    assert "spoke once" in report and "The model's settings are at fault" in report and "vocabulary" in report
    assert [path.name for path in Path("audio").iterdir()] == ["reference.wav"]


def test_a_cosyvoice_model_with_seeded_weights_does_not_speak(small_cosyvoice):
    passed, report = run(small_cosyvoice)
    [rate] = rates(report)
    assert not passed and rate > 70
    assert "the reference is gibberish" in report and "trained ones" in report and "--vocab" not in report


def test_a_faulty_engine_is_blamed_when_the_reference_speaks(plant):
    plant(Faulty)
    passed, report = run(Settings(model="demo", engine="tensorrt"))
    engine, reference = rates(report)
    assert not passed and engine > 70 and reference <= 15
    assert "tensorrt engine, fp16 on cpu" in report and "The engine is at fault" in report
    assert decode("audio/engine.wav")[0].shape == decode("audio/reference.wav")[0].shape


@pytest.mark.parametrize(
    ("double", "transcripts", "passes", "phrases"),
    [
        (Faulty, [TEXT, TEXT], True, ["The model speaks."]),
        (Faulty, ["Please let me know if", TEXT], False, ["far worse", "The engine is at fault"]),
        (Faulty, ["la", "la"], False, ["settings are at fault"]),
        (Faulty, [TEXT, "la"], False, ["only the engine speaks"]),
        (Overflowing, [TEXT], False, ["The engine made no speech", "The engine is at fault"]),
        (refused, [TEXT], False, ["only the reference speaks", "its worst frame is off", "The engine is at fault"]),
        (refused, ["la"], False, ["only the reference speaks", "settings are at fault"]),
    ],
)
def test_each_outcome_has_its_conclusion(micro_model, plant, hear, double, transcripts, passes, phrases):
    plant(double), hear(*transcripts)
    passed, report = run(replace(micro_model, engine="tensorrt"))
    assert passed == passes and len(rates(report)) == len(transcripts)
    assert [phrase for phrase in phrases if phrase not in report] == []


def test_the_command_prints_parity_first_and_fails_on_gibberish(micro_model, hear):
    hear("la la")
    result = check(micro_model.model, "--listen", "--asr-model", WHISPER, "-o", "heard")
    assert result.exit_code == 1 and Path("heard/reference.wav").is_file()
    assert result.output.index("passed") < result.output.index("word error rate 100%")
    assert listen.SENTENCES["en"][-1] in result.output and result.output.count("FAILED") == 1


def test_it_shows_and_suspects_the_options_and_digits_that_can_garble_a_good_model(micro_model, hear, monkeypatch):
    hear("la la")
    monkeypatch.setenv("F5SERVE_SPEED", "3")
    output = check(micro_model.model, "--listen", "--asr-model", WHISPER, "--text", "The ticket costs 12 now.").output
    assert "Speaking with steps 7, cfg_strength 2, sway -1, speed 3 and language none" in output
    assert "a high --speed" in output and "digits badly: have --language en" in output


def test_it_shows_the_models_own_language_if_none_is_set(hear):
    hear(TEXT)
    passed, report = run(Settings(model="demo", defaults=Options(steps=1)))
    assert passed and "and language auto" in report


def test_the_command_settles_the_variant(micro_model):
    folder = shutil.copytree(micro_model.model, "bare")
    Path(folder, "config.yaml").unlink()
    assert "Measuring did not settle it" in check(folder).output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--text", "Hello."], "--text has no effect without --listen"),
        (["-o", "audio"], "--output has no effect without --listen"),
        (["--listen", "--language", "de"], "none for de. Give one with --text"),
        (["--listen", "--text", "..."], "--text has no words"),
        (["--listen", "--text", "Hello.", "--language", "xx"], "Whisper does not know the language 'xx'"),
        (["--listen", "--text", "Доброе утро."], "outside this model's vocabulary"),
        (["--listen", "--reference-text", "Hello."], "go together"),
        (["--listen", "--reference-audio", demo.clip()[0], "--reference-text", "Hi."], "does not match the clip"),
        (["--listen", "--asr-model", "."], "The Whisper model . could not be loaded"),
        (["--listen", "--asr-model", "./nowhere"], "./nowhere could not be loaded: there is no such folder"),
        (["--listen", "-o", demo.clip()[0]], "Cannot write"),
    ],
)
def test_bad_input_stops_it_before_the_parity_check(micro_model, monkeypatch, flags, message):
    monkeypatch.setenv("F5SERVE_ASR_MODEL", WHISPER)  # a variable that other commands share is never refused
    result = check(micro_model.model, *flags)
    assert result.exit_code == 1 and result.output.startswith("Error: ") and message in result.output


def test_a_missing_extra_stops_it_before_the_parity_check(micro_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "jiwer", None)
    output = check(micro_model.model, "--listen").output
    assert output.startswith("Error: Counting word errors needs the 'bench' extra") and "'.[server,bench]'" in output


def test_an_english_only_whisper_refuses_other_languages(monkeypatch):
    whisper = load_whisper(WHISPER)
    monkeypatch.setattr(whisper._model.generation_config, "is_multilingual", False)
    whisper.check_language("en-GB")
    with pytest.raises(InputError, match="only English"):
        whisper.check_language("zh")


def test_a_whisper_folder_may_be_given_as_a_path(tmp_path):
    with pytest.raises(SetupError, match="there is no such folder"):
        Transcriber(tmp_path / "nowhere")


def test_a_transcript_stops_at_its_token_limit():
    samples, rate = decode(demo.clip()[0])
    assert load_whisper(WHISPER).transcribe(samples, rate, "en", max_tokens=2) == "Good morning"


def test_help_does_not_import_torch():
    program = "import sys, f5serve.cli.check; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
