"""`bench streams --url`, through a real gateway before a Triton that runs no model."""

import socket
from collections import Counter
from contextlib import closing
from itertools import pairwise

import pytest

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.files import save_audio
from f5serve.bench import traffic
from f5serve.bench.audience import listener_figures
from f5serve.bench.report import GATEWAY, REFUSED, Level, Outcome, Report
from f5serve.bench.settings import Source
from f5serve.bench.workloads import load_workload
from f5serve.core.clip import Clip
from f5serve.core.errors import BusyError, SynthesisError
from f5serve.core.options import Options
from f5serve.gateway.keys import Keys
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS
from tests.support.gateway import running_gateway
from tests.support.tone_triton import ToneTriton, chunk_index

KEY = "a-secret-for-listeners"
SHORT = "--target-text Hello. --duration 0.4 --target-ms 60000"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    keys, voices = Keys.gather(KEY, None), tmp_path_factory.mktemp("voices")
    with closing(ToneTriton()) as triton, running_gateway(triton.address, voices, keys=keys) as url:
        yield triton, url


@pytest.fixture
def triton(served):
    served[0].calls.clear()
    served[0].before = lambda call: None
    return served[0]


@pytest.fixture
def streams(bench, served, triton, no_pages):
    return lambda flags, code=0: bench(f"streams --url {served[1]} --api-key {KEY} {flags}", code)


def fail(error):
    raise error


@pytest.mark.parametrize(("name", "sentences", "seconds"), [("replies", (1, 3), 8), ("paragraphs", (5, 8), 25)])
def test_the_workloads_are_as_long_as_documented(name, sentences, seconds):
    texts = [each.text for each in load_workload(Source(workload=name), through_gateway=True).utterances]
    audio, transcript = demo.clip()
    pace, options = F5_TTS.pace(Clip(*decode(audio), transcript)), Options(seed=0).over(F5_TTS.defaults)
    chunks = [chunk for text in texts for chunk in plan_chunks(text, pace, options, F5_TTS, streaming=True)]
    assert {text.count(".") for text in texts} == set(range(sentences[0], sentences[1] + 1))
    assert sum(chunk.total_seconds for chunk in chunks) / len(texts) == pytest.approx(seconds, rel=0.04)


def test_over_grpc_the_paragraphs_stay_those_of_stored_reports():
    assert [each.text.count(".") for each in load_workload(Source(workload="paragraphs")).utterances] == [4] * 8


def test_requests_come_at_a_steady_rate_from_the_start():
    lengths, asked = [4.0, 8.0, 12.0], Counter()
    for number, due in zip(*traffic.steady_joins(4_000, lengths), strict=True):
        while due < 24:
            asked[due // 2] += 1
            due, number = due + lengths[number % 3], number + 1
    assert [asked[each] for each in range(12)] == pytest.approx([1_000] * 12, rel=0.1)


@pytest.mark.parametrize(
    ("count", "change", "holds"),
    [
        (4, {"stalled_seconds": 0.051}, True),
        (5, {"stalled_seconds": 0.051}, False),
        (999, {"stalled_seconds": 0.049, "underruns": 3}, True),
        (49, {"first_audio": 0.121}, True),
        (51, {"first_audio": 0.121}, False),
        (500, {"first_audio": 0.121, "started": 1.0}, True),
        (1, {"first_audio": None, "cause": REFUSED, "started": 1.0}, False),
    ],
)
def test_what_a_count_may_have_in_a_thousand_requests_and_hold(count, change, holds):
    usual = {"id": "a", "text": "", "started": 9.0, "first_audio": 0.119, "audio_seconds": 8.0}
    outcomes = [Outcome(**usual | change)] * count + [Outcome(**usual)] * (1_000 - count)
    level, report = Level.of(1, outcomes, 98, {}), Report("streams", "", "", {}, {}, {"route": GATEWAY}, 120)
    level.summary |= listener_figures(outcomes, [], 8, 98)
    assert report.meets_target(level) == holds


def test_audio_counts_when_it_arrives_between_the_ramp_and_the_end():
    figures = listener_figures([], [(7.9, 100.0), (8.0, 30.0), (17.9, 20.0), (18.1, 100.0)], 8, 18)
    assert figures["audio_seconds_per_second"] == 5


@pytest.mark.slow
class TestThroughAGateway:
    @pytest.mark.parametrize("format", ["", "--format pcm"])
    def test_listeners_ask_again_when_playback_ends(self, streams, bench, report, format):
        output = streams(f"{SHORT} --counts 1 --seconds 1.5 {format}")
        (level,), settings = report()["levels"], report()["settings"]
        assert (level["failures"], settings["format"], settings["steps"]) == ({}, format[9:] or "mp3", 16)
        assert report()["highest_load"] == (None if level["summary"]["ran_dry"] else 1)
        assert len(level["requests"]) > 1
        for one, following in pairwise(level["requests"]):
            assert one["audio_seconds"] == pytest.approx(0.4, abs=0.08)
            played = one["first_audio"] + one["stalled_seconds"] + one["audio_seconds"]
            assert following["started"] - one["started"] == pytest.approx(played)
        assert KEY not in output + str(report())
        assert "No regression" in bench("compare bench-results bench-results")

    def test_the_defaults_are_replies_for_90_s_within_120_ms(self, streams, report):
        assert "No load was held" in streams("--time-limit 0.1")
        assert (report()["name"], report()["settings"]["level_seconds"], report()["target_ms"]) == ("replies", 90, 120)

    def test_a_refused_listener_waits_and_asks_again_and_the_count_misses(self, streams, triton, report):
        triton.before = lambda call: len(triton.calls) == 3 and fail(BusyError("full"))
        assert "Refusal p95, ms" in streams(f"{SHORT} --counts 1 --seconds 2")
        (level,) = report()["levels"]
        refused, again, *_ = level["requests"]
        assert (report()["highest_load"], level["failures"], level["summary"]["refusals"]) == (None, {REFUSED: 1}, 1)
        assert again["started"] - refused["started"] - refused["latency"] > 1 - 1e-6
        assert level["summary"]["accepted"] == len(level["requests"]) - 1

    def test_a_late_chunk_runs_dry(self, streams, triton, report):
        def late(call):
            if chunk_index(call) and len(triton.calls) > 4:  # after the warm-up
                call.ended.wait(1.8)

        triton.before = late
        streams("--target-text 'Hi. [pause:0.1s] Yes.' --counts 1 --seconds 0.7 --target-ms 60000 --format pcm")
        (level,) = report()["levels"]
        assert (report()["highest_load"], level["failures"], level["summary"]["dry_share"]) == (None, {}, 1)

    def test_a_search_gives_up_on_a_count_that_cannot_hold(self, streams, triton, report):
        triton.before = lambda call: len(triton.calls) > 2 and fail(SynthesisError("broken"))
        assert "broken" in streams(f"{SHORT} --seconds 86400")
        assert report()["levels"]
        assert all(level["failures"].keys() <= {"internal", "abandoned"} for level in report()["levels"])

    def test_a_clip_travels_with_each_request_unless_a_voice_is_named(self, streams, triton, tmp_path):
        samples, rate = decode(demo.clip()[0])
        save_audio(tmp_path / "own.wav", samples, rate)
        flags = f"{SHORT} --reference-audio own.wav --reference-text 'These are my very own words, and no other.'"
        streams(f"{flags} --counts 1 --seconds 0.01")
        assert {call.clip.transcript[:9] for call in triton.calls} == {"These are"}
        assert "nobody" in streams(f"{flags} --voice nobody", code=1)

    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ("--api-key wrong", "answered 401"),
            ("--format ogg", "--format must be one of mp3"),
            ("--like-gateway", "--like-gateway has no effect with --url"),
            ("--url ftp://127.0.0.1", "--url must start with http"),
            ("--target-text Hi --reference-audio gone.wav --reference-text Hi", "Cannot read the clip gone.wav"),
        ],
    )
    def test_a_bad_flag_is_named_before_any_request(self, streams, triton, flags, message):
        assert message in streams(flags, code=1)
        assert not triton.calls


def test_a_stopped_gateway_gives_one_message(bench):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "is unavailable" in bench(f"streams --url 127.0.0.1:{unheard.getsockname()[1]}", code=1)
