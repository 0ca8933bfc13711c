import base64
import io
import json
import re
import shutil
from types import SimpleNamespace

import pytest
import soundfile

from f5serve import demo
from f5serve.audio.decode import decode, resample
from f5serve.bench.wer import count_errors, error_rate
from f5serve.core.errors import BusyError

pytestmark = pytest.mark.slow

WHISPER = "openai/whisper-base"


@pytest.mark.parametrize(
    ("expected", "heard", "counts"),
    [
        ("The cat sat down.", "the cat, sat DOWN", (0, 4)),
        ("The cat sat down.", "A cat down here now", (4, 4)),
        ("I don’t have twenty-one (or more).", "I do not have 21 or more", (0, 7)),
        ("Two words.", "", (2, 2)),
        ("共有四十七人。", "共有47人", (0, 6)),
        ("这个问题，很难。", "這個問題很男", (1, 6)),
        ("Привет, мир!", "привет мир", (0, 2)),
    ],
)
def test_only_what_was_said_counts(expected, heard, counts):
    assert count_errors(expected, heard) == counts


def test_a_long_text_weighs_more_than_a_short_one():
    assert error_rate(["yes", "we all went home early"], ["no", "we all went home early"]) == pytest.approx(1 / 6)


def recording(name):
    return resample(*decode(demo.clip(name)[0]), 24_000)


@pytest.fixture
def speaker_model(tmp_path):
    """A WavLM x-vector model with seeded weights, which tells two recordings apart and no more."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.WavLMConfig(**sizes, conv_dim=[8] * 7, tdnn_dim=[16] * 5, initializer_range=0.5)
    transformers.WavLMForXVector(config).save_pretrained(tmp_path / "speaker")
    transformers.WavLMModel(config).save_pretrained(tmp_path / "headless")
    for folder in ("speaker", "headless"):
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path / folder)
    return "speaker"


def test_whisper_and_a_speaker_model_score_a_run_on_another_host(
    bench, serve, manifest, report, speaker_model, tmp_path
):
    words = demo.clip("john")[1]
    texts = {"right": words, "wrong": "Purple <script>alert(1)</script> elephants."}
    triton = serve(lambda call: [recording("john" if call.text == words else "ljspeech")])
    bench(f"{triton.flags} {manifest(texts)} --log-dir there")
    shutil.move(tmp_path / "there", tmp_path / "here")
    output = bench(f"score here --compute-wer --asr-model {WHISPER} --speaker-model {speaker_model}")

    (level,) = report("here")["levels"]
    right, wrong = level["requests"]
    assert right["errors"] <= 1
    assert wrong["errors"] >= wrong["units"]
    assert level["summary"]["wer"] == (right["errors"] + wrong["errors"]) / (right["units"] + wrong["units"])
    assert right["similarity"] == pytest.approx(1, abs=1e-3)
    assert wrong["similarity"] < right["similarity"]
    assert f"Word error rate {level['summary']['wer']:.2%}" in output
    assert report("here")["scorers"] == {"asr_model": WHISPER, "speaker_model": speaker_model}

    page = (tmp_path / "here/report-meta.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "Purple &lt;script&gt;" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith("data:") for source in sources)
    plot, worst = (base64.b64decode(source.partition(",")[2]) for source in sources[:2])
    assert plot.startswith(b"\x89PNG")
    assert len(soundfile.read(io.BytesIO(worst))[0]) == len(recording("ljspeech"))


@pytest.fixture
def hears(monkeypatch):
    """A stand-in for Whisper, which hears the same in every clip."""

    def hears(text):
        transcriber = SimpleNamespace(transcribe=lambda *_: text)
        monkeypatch.setattr("f5serve.bench.quality.Transcriber", lambda *_: transcriber)

    return hears


@pytest.mark.usefixtures("no_pages")
class TestScoring:
    def test_a_failed_request_loses_all_its_words(self, bench, serve, manifest, report, hears):
        def answer(call):
            if call.text != "Good morning.":
                raise BusyError("full")
            return [recording("john")]

        hears("good morning")
        texts = {"a": "Good morning.", "b": "These words never came through at."}
        bench(f"{serve(answer).flags} {manifest(texts)} --compute-wer --requests 3", code=1)
        assert report()["levels"][0]["summary"]["wer"] == 6 / 8

    def test_chinese_is_scored_by_character(self, bench, serve, manifest, report, hears):
        hears("今天天气很差")
        bench(f"{serve().flags} {manifest({'a': '今天天气很好。'})} --compute-wer")
        summary = report()["levels"][0]["summary"]
        assert (summary["cer"], "wer" in summary) == (1 / 6, False)

    def test_a_model_with_no_speaker_head_stops_the_run_before_it_starts(self, bench, serve, speaker_model):
        triton = serve()
        assert "no speaker head" in bench(f"{triton.flags} --target-text Hi --speaker-model headless", code=1)
        assert not triton.calls

    def test_a_report_cannot_name_audio_outside_its_folder(self, bench, serve, report, hears, tmp_path):
        hears("hi")
        bench(f"{serve().flags} --target-text Hi")
        shutil.copy(tmp_path / "bench-results/test.wav", tmp_path / "private.wav")
        content = report()
        content["levels"][0]["requests"][0]["audio"] = "../private.wav"
        (tmp_path / "bench-results/report-single.json").write_text(json.dumps(content))
        assert "outside its folder" in bench("score bench-results", code=1)
