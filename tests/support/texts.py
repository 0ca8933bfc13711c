"""Texts, and a Hypothesis strategy for more, shared by the tests of splitting, streams and jobs."""

from dataclasses import replace

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from f5serve.core.options import Options
from f5serve.streaming.budgets import sentence_chunks
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from f5serve.streaming.planner import Planner, only_chunks
from f5serve.text.feed import Feed
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace


def pace_of(frames, transcript):
    return Pace(frames / F5_TTS.frame_rate, transcript, F5_TTS.frame_rate)


PACE = pace_of(500, "Some call me nature, and others call me mother nature, as you well know")  # 14 bytes a second

SENTENCES = [
    "The ferry left the harbour a little after seven.",
    "Nobody on the deck had much to say, and the gulls followed us for a mile.",
    "Was it always this cold in spring?",
    "My brother poured the tea while the engine settled into its slow beat.",
    "We reached the island before noon.",
]

_PIECES = [
    "the", "harbour", "and", "Nobody", "extraordinarily", "Dr.", "p.m.", "12.50", "1,250", "3:45", "don't", "Größe",
    "你好", "今天天气很好", "こんにちは", "यह", "किताब", "مرحبا", "e\u0301", "x" * 70, "长" * 40,
]  # fmt: skip
_JOINTS = [
    " ", " ", " ", "", ", ", ". ", "? ", "! ", "; ", " — ", "… ", "。", "，", "！", "। ", "؟ ", "، ", ' "', '." ',
]  # fmt: skip

quick = settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow])
prose = st.lists(st.tuples(st.sampled_from(_PIECES), st.sampled_from(_JOINTS)), min_size=1, max_size=60).map(
    lambda pairs: "".join(piece + joint for piece, joint in pairs).strip()
)


def passage(words):
    """At least this many words, in whole sentences."""
    chosen = []
    while len(" ".join(chosen).split()) < words:
        chosen.append(SENTENCES[len(chosen) % len(SENTENCES)])
    return " ".join(chosen)


def request(normaliser=None, pace=PACE, info=F5_TTS, **options):
    """What the chunker takes beside a text: a pace, complete options and a model."""
    info = replace(info, normaliser=normaliser or Normaliser())
    return pace, Options(**options).over(info.defaults).seeded(), info


def plan_job_chunks(text, pace, options, info):
    """As a job plans them, with no clip."""
    planner = Planner(pace, options, info, sentence_chunks)
    planner.check(text)
    return only_chunks(planner.chunks(Feed.whole(text)))


def letters(text):
    return "".join(filter(str.isalnum, text))


# Like a model that writes speech tokens with a language model, and so chooses its own lengths.
INSTRUCTED = ModelInfo(
    "instructed",
    24_000,
    480,
    Options(steps=10, cfg_strength=0.7, speed=1.0),
    normaliser=Normaliser(
        "auto",
        tags=(
            "[breath]",
            "[laughter]",
            "<strong>",
            "</strong>",
            *["[M]", "[IH1]", "[N]", "[AH0]", "[T]", "[AY1]", "[OW]", "[j]", "[ǐ]"],
        ),
        keeps_kanji=True,
    ),
    natural_speeds=(1.0, 1.0),
    streams_in_chunk=True,
    needs_transcript=False,
    refused_options=("sway", "duration"),
)
