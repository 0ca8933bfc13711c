import io
import json
import re
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.bench.standard import standard_utterance
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, InputError
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from tests.support.scripted_triton import PATIENCE, hang, seconds_of_sound
from tests.support.texts import request

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_pages")]


def by_length(call):
    """A tenth of a second a character, unless the text asks for trouble."""
    if call.text in ("bad", "busy"):
        raise {"bad": InputError, "busy": BusyError}[call.text]("as asked")
    if call.text == "hang":
        return hang(call)
    return [] if call.text == "mute" else [seconds_of_sound(len(call.text) / 10)]


def test_a_manifest_run_leaves_upstreams_files_and_a_report(bench, serve, manifest, report, tmp_path):
    triton = serve(by_length)
    bench(f"{triton.flags} {manifest({'a': 'x' * 10, '../b': 'x' * 20})} --num-tasks 8 --steps 7 --log-dir out")
    assert {path.name for path in tmp_path.iterdir()} == {"meta.lst", "out"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        *("a.wav", "b.wav", "rtf-meta.txt", "stats_summary-meta.txt", "model_config-meta.json"),
        *("prompts", "report-meta.json", "report-meta.png", "report-meta.html"),
    }
    assert [soundfile.info(tmp_path / f"out/{name}.wav").duration for name in "ab"] == [1, 2]
    rtf = dict(re.findall(r"^(.+?): ([\d.]+)", (tmp_path / "out/rtf-meta.txt").read_text(), re.MULTILINE))
    assert rtf.keys() >= {"RTF", "processing time", "latency_variance", "average_latency_ms"}
    assert rtf.keys() >= {f"latency_{rank}_percentile_ms" for rank in (50, 90, 95, 99)}
    assert rtf["total_duration"] == "3.000"
    content = report("out")
    summary = content["levels"][0]["summary"]
    assert summary["rtf"] == pytest.approx(summary["seconds"] / 3) == pytest.approx(float(rtf["RTF"]), abs=1e-4)
    assert content["deployment"].keys() == {"model", "engine", "precision", "gpu", "versions"}
    assert (content["deployment"]["model"], content["settings"]["steps"]) == ("scripted", 7)
    assert {(call.options.steps, call.options.seed) for call in triton.calls} == {(7, 0)}


def test_warm_up_is_sent_and_left_out(bench, serve, manifest, report):
    triton = serve()
    bench(f"run {triton.flags} {manifest({'a': 'Hi.'})} --warmup 3 --requests 4")
    assert (len(triton.calls), report()["levels"][0]["summary"]["audio_seconds"]) == (7, 4)


def test_every_failure_is_counted_by_cause_and_fails_the_command(bench, serve, manifest, report):
    texts = {"a": "x" * 10, "b": "bad", "c": "busy", "d": "bad", "e": "mute"}
    output = bench(f"{serve(by_length).flags} {manifest(texts)} --num-tasks 2", code=1)
    (level,) = report()["levels"]
    assert level["failures"] == {"input": 2, "busy": 1, "no_audio": 1}
    assert (level["summary"]["requests"], level["summary"]["audio_seconds"]) == (5, 1)
    assert "5 sent, 4 failed" in output
    assert "c: as asked" in output


@pytest.mark.parametrize("route", ["", "--streaming", "--like-gateway"])
def test_a_request_that_hangs_times_out(bench, serve, report, route):
    bench(f"{serve(hang).flags} --target-text Hello --timeout 0.2 {route}", code=1)
    assert report()["levels"][0]["failures"] == {"timeout": 1}


def test_tasks_and_batches_are_in_flight_together(bench, serve, report):
    together = threading.Barrier(6, timeout=PATIENCE)

    def answer(call):
        together.wait()
        return [seconds_of_sound()]

    bench(f"{serve(answer).flags} --workload sentences --limit 12 --num-tasks 2 --batch-size 3 --warmup 0")
    assert sorted(request["id"] for request in report()["levels"][0]["requests"]) == [f"{n:02}" for n in range(1, 13)]


def test_the_model_makes_every_frame_of_the_standard_request():
    utterance = standard_utterance(F5_TTS)
    pace = F5_TTS.pace(Clip(*decode(utterance.prompt_audio), utterance.prompt_text))
    [chunk] = plan_chunks(utterance.text, *request(pace=pace, duration=6.4), streaming=False)
    assert (chunk.options.duration, chunk.tempo) == (6.4, 1)


@pytest.mark.parametrize(
    ("model", "expected"), [({}, [500, 600]), ({"sample_rate": 32_000, "hop_length": 320}, [533, 640])]
)
def test_the_standard_request_lasts_as_long_at_any_frame_rate(bench, serve, model, expected):
    triton, info = serve(**model), ModelInfo.described(model)
    bench(f"{triton.flags} --workload standard")
    (call,) = triton.calls
    pace = info.pace(call.clip)
    frames = [seconds * info.frame_rate for seconds in (pace.seconds, pace.seconds_for(call.text, call.options))]
    assert frames == pytest.approx(expected)
    assert (call.options.steps, call.options.cfg_strength) == (16, 2)


@pytest.mark.parametrize("route", ["", "--streaming", "--like-gateway"])
def test_the_rate_and_the_defaults_are_the_servers(bench, serve, report, tmp_path, route):
    triton = serve(lambda call: [seconds_of_sound(2, 32_000)], sample_rate=32_000, steps=10, sway=0.5)
    bench(f"{triton.flags} --target-text Hello --sway -1 {route}")
    saved, content = soundfile.info(tmp_path / "bench-results/test.wav"), report()
    assert saved.samplerate == 32_000
    assert content["levels"][0]["summary"]["audio_seconds"] == saved.duration == pytest.approx(2, abs=0.2)
    assert (content["settings"]["steps"], content["settings"]["sway"]) == (10, -1)
    assert [(call.options.steps, call.options.sway) for call in triton.calls] == [(10, -1)]


def test_a_new_report_has_the_keys_of_format_1(bench, serve, report):
    bench(f"{serve().flags} --target-text Hello")
    new, stored = report(), json.loads(Path(__file__).with_name("report-v1.json").read_text(encoding="utf-8"))
    assert (new["version"], new.keys(), new["settings"].keys()) == (1, stored.keys(), stored["settings"].keys())
    assert new["levels"][0]["requests"][0].keys() == stored["levels"][0]["requests"][0].keys()


def test_ctrl_c_keeps_what_was_measured(bench, serve, manifest, report):
    def answer(call):
        if call.text == "hang":
            signal.raise_signal(signal.SIGINT)  # at this thread, since the kernel may choose any
        return by_length(call)

    bench(f"{serve(answer).flags} {manifest({'a': 'Hi.', 'b': 'hang', 'c': 'Never.'})}", code=130)
    causes = [(request["id"], request["cause"]) for request in report()["levels"][0]["requests"]]
    assert (report()["interrupted"], causes) == (True, [("a", None), ("b", "interrupted")])


def test_output_never_overwrites_a_prompt(bench, serve, tmp_path):
    audio, transcript = demo.clip()
    (tmp_path / "a.wav").write_bytes(audio.read_bytes())
    (tmp_path / "meta.lst").write_text(f"a|{transcript}|a.wav|Hello.")
    assert "would overwrite" in bench(f"{serve().flags} --manifest-path meta.lst --log-dir .", code=1)
    assert (tmp_path / "a.wav").read_bytes() == audio.read_bytes()


def test_a_single_request_takes_the_splits_name_only_in_upstreams_files(bench, serve, report, tmp_path):
    bench(f"{serve().flags} --target-text Hello")
    assert report()["name"] == "single"
    assert (tmp_path / "bench-results/rtf-wenetspeech4tts.txt").is_file()


def test_a_client_only_install_still_gets_its_figures(bench, serve, report, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert "needs the 'bench' extra" in bench(f"{serve().flags} --target-text Hello")
    assert report()["levels"][0]["requests"][0]["audio"] == "test.wav"


def write_split(path, ids, **changes):
    """A Parquet file with the columns of yuekai/seed_tts, and prompts at 16 kHz."""
    audio = io.BytesIO()
    soundfile.write(audio, np.full(16_000, 0.1), 16_000, format="WAV")
    row = {"prompt_text": "It says.", "prompt_audio": {"bytes": audio.getvalue(), "path": "p.wav"}}
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"id": name, **row, "target_text": f"Say {name}.", **changes} for name in ids]
    pq.write_table(pa.Table.from_pylist(rows), path)


@pytest.fixture
def data_set(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    return tmp_path / "seed_tts"


def test_a_local_data_set_is_read_by_split(bench, serve, data_set, tmp_path):
    write_split(data_set / "data/test_en-00000-of-00001.parquet", ["en1", "en2"])
    write_split(data_set / "data/test_zh-00000-of-00001.parquet", ["zh1"])
    triton = serve()
    bench(f"{triton.flags} --huggingface-dataset seed_tts --split-name test_en --warmup 0")
    assert [(call.text, call.clip.rate) for call in triton.calls] == [("Say en1.", 16_000), ("Say en2.", 16_000)]
    assert (tmp_path / "bench-results/rtf-test_en.txt").exists()
    output = bench(f"{triton.flags} --huggingface-dataset seed_tts --split-name test_fr", code=1)
    assert "Cannot load the split test_fr" in output


def test_a_row_with_broken_audio_is_a_failed_request(bench, serve, data_set, report):
    write_split(data_set / "set.parquet", ["a"], prompt_audio={"bytes": b"not audio", "path": None})
    bench(f"{serve().flags} --huggingface-dataset seed_tts/set.parquet", code=1)
    assert report()["levels"][0]["failures"] == {"input": 1}


def test_a_data_set_with_other_columns_or_repeated_ids_is_refused(bench, serve, data_set):
    write_split(data_set / "twice.parquet", ["a", "A"])
    pq.write_table(pa.table({"id": ["a"], "text": ["Hi."]}), data_set / "other.parquet")
    flags = f"{serve().flags} --huggingface-dataset seed_tts"
    assert "row 2: the id 'A' is used twice" in bench(f"{flags}/twice.parquet", code=1)
    assert "lacks the column prompt_text" in bench(f"{flags}/other.parquet", code=1)
