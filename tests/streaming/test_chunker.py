import re
from dataclasses import replace
from itertools import accumulate, pairwise
from string import ascii_letters

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.core import limits
from f5serve.core.options import MAX_SEED, Options
from f5serve.streaming import budgets
from f5serve.streaming.chunker import Chunker, plan_chunks
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from f5serve.text import chinese
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace
from tests.support.texts import PACE, SENTENCES, letters, pace_of, passage, plan_job_chunks, prose, quick, request

FRAME_RATE = F5_TTS.frame_rate
ENGLISH_ONLY = Normaliser(alphabet=ascii_letters)
_paces = st.builds(
    lambda frames, rate: pace_of(frames, "x" * round(frames / FRAME_RATE * rate)),
    st.integers(60, 2_817),
    st.integers(2, 40),
)


def plan(text, *, streaming=False, **choices):
    return list(plan_chunks(text, *request(**choices), streaming=streaming))


def length(chunks):
    return sum(chunk.total_seconds for chunk in chunks)


def frames_of(chunk, pace=PACE):
    return round(pace.seconds_for(chunk.text, chunk.options) * pace.frame_rate)


@quick
@given(st.lists(prose, min_size=1, max_size=3), _paces, st.sampled_from([0.25, 1, 1.3, 4]), st.booleans())
def test_all_is_spoken_in_order_within_the_engines_limit(paragraphs, pace, speed, streaming):
    chunks = plan("\n\n".join(paragraphs), pace=pace, speed=speed, streaming=streaming)
    assert letters("".join(chunk.text for chunk in chunks)) == letters("".join(paragraphs))
    assert all(round(pace.seconds * FRAME_RATE) + frames_of(chunk, pace) <= limits.MAX_FRAMES for chunk in chunks)
    assert [chunk.last for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("short", "times"),
    [
        (passage(30), 20),
        (re.sub(r"[.,?]", "", passage(30).lower()), 10),
        ("यह एक बहुत अच्छी किताब है। वह आज सुबह अपने घर जा रहा है।", 20),
    ],
)
def test_long_text_keeps_the_pace_of_short(short, times, streaming):
    text = " ".join([short] * times)
    chunks = plan(text, streaming=streaming)
    assert " ".join(chunk.text for chunk in chunks) == text
    assert length(chunks) / times == pytest.approx(length(plan(short)), rel=0.05)


def test_an_ordinary_request_is_one_chunk_with_its_own_seed():
    [chunk] = plan(passage(30), seed=7)
    assert (chunk.text, chunk.options.seed, chunk.pause, chunk.padding) == (passage(30), 7, 0, 0)


def test_each_chunk_has_its_own_seed_within_range():
    seeds = [chunk.options.seed for chunk in plan(passage(200), seed=MAX_SEED - 1)]
    assert seeds[:4] == [MAX_SEED - 1, MAX_SEED, 0, 1]


def test_the_pause_between_paragraphs_is_the_longest():
    *within, last = plan(f"{passage(100)}\n\n{SENTENCES[0]}")
    assert last.pause > 2 * max(chunk.pause for chunk in within) > 0
    assert last.text == SENTENCES[0]


def test_numbers_are_spelt_before_they_are_timed():
    assert length(plan("It is $1,250.", language="en")) == length(plan("It is one thousand two hundred fifty dollars."))


@pytest.mark.parametrize("speed", [0.5, 1, 2, 4])
@pytest.mark.parametrize("start", ["", "Hi. ", "Hi.\n\n", "Well, ", "今天天气很好，我们一起去公园散步吧。"])
def test_a_stream_opens_with_a_short_piece_that_a_player_can_start_on(start, speed):
    first = plan(start + passage(300), streaming=True, speed=speed)[0]
    assert first.seconds + first.padding >= 0.83
    assert first.seconds <= 2.6 / min(speed, 1)


@pytest.mark.parametrize("start", range(len(SENTENCES)))
def test_first_audio_costs_a_long_stream_what_it_costs_a_short_one(start):
    def frames(text):
        return (PACE.seconds + plan(text, streaming=True)[0].seconds) * FRAME_RATE

    long = " ".join([*SENTENCES[start:], passage(300)])
    assert frames(long) == pytest.approx(frames(f"Thanks for calling, how can I help you? {SENTENCES[0]}"), rel=0.2)


@pytest.mark.parametrize("text", [SENTENCES[0], "Yes, of course. I can do that for you."])
def test_a_short_live_text_is_one_chunk_unless_more_may_follow(text):
    assert [chunk.text for chunk in plan(text, streaming=True)] == [text]
    arriving = Chunker(*request(), streaming=True)
    arriving.feed(text)
    arriving.cut()
    assert next(arriving.ready()).seconds < 2.6


def test_a_streams_chunks_grow_fast_but_never_outrun_the_audio_before_them():
    chunks = plan(passage(300), streaming=True)
    heard = accumulate(chunk.seconds for chunk in chunks)
    assert all(chunk.seconds <= 6 * before for before, chunk in zip(heard, chunks[1:], strict=False))
    assert len(chunks) <= len(plan(passage(300))) + 2


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It was 1887.", ["It was", "eighteen eighty-seven."]),
        (
            "Call 555-123-4567 or write to us.",
            ["Call five five five, one two three, four five six seven", "or write to us."],
        ),
        ("1887—the year that we all left.", ["eighteen eighty-seven—", "the year that we all left."]),
    ],
)
def test_a_streams_first_cut_is_not_inside_a_token_that_was_spelt_out(text, expected, monkeypatch):
    monkeypatch.setattr(budgets, "SHORT_TEXT_SECONDS", 0.0)
    assert [chunk.text for chunk in plan(text, streaming=True, language="en")] == expected


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("word", "respelt"), [("the ", "la " * 70), ("go ", "la, " * 20), ("好", "啦" * 70)], ids=len)
def test_a_token_that_fits_a_chunk_stays_in_one_wherever_it_lies(word, respelt, streaming):
    normaliser = Normaliser(lexicon={"X": respelt.strip(), "叉": respelt.strip()})
    token = "X " if word.isascii() else "叉"
    for count in range(0, 80, 5):
        chunks = plan(word * count + token + word * 30, streaming=streaming, normaliser=normaliser)
        assert sum(respelt.strip() in chunk.text for chunk in chunks) == 1


def test_a_token_that_fits_no_chunk_is_cut_between_its_words():
    chunks = plan("X", streaming=True, normaliser=Normaliser(lexicon={"X": passage(100)}))
    assert " ".join(chunk.text for chunk in chunks) == passage(100)
    assert chunks[0].seconds <= budgets.SHORT_TEXT_SECONDS


def test_a_bulk_stream_has_no_short_first_chunk():
    assert plan(passage(300), streaming=True, priority="bulk")[0].seconds > 10


@pytest.mark.parametrize("streaming", [False, True])
def test_a_duration_is_shared_by_all_chunks(streaming):
    chunks = plan("\n\n".join([passage(25)] * 3), duration=30, streaming=streaming)
    frames = sum((frames_of(chunk) - 1) / chunk.tempo for chunk in chunks)  # the vocoder's output
    assert len(chunks) >= 3
    assert frames / FRAME_RATE + sum(chunk.pause + chunk.padding for chunk in chunks) == pytest.approx(30, abs=0.03)


@pytest.mark.parametrize("total", [99, 100, 125, 126, 300, 3_000, 3_001, 4_096])
def test_every_total_up_to_the_limit_is_planned_exactly(total):
    chunks = plan("No.", pace=pace_of(60, "Hi there"), duration=(total - 60) / FRAME_RATE)
    assert 60 + length(chunks) * FRAME_RATE == pytest.approx(total, abs=0.01)


@pytest.mark.parametrize("text", ["…", "* * *", "🙂"])
def test_text_without_words_is_a_brief_silence(text):
    [chunk] = plan(text, normaliser=ENGLISH_ONLY)
    assert (chunk.text, chunk.pause, chunk.padding) == ("", 0, 0.5)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" \n", {}, "text is empty"),
        (b"bytes", {}, "must be a string"),
        ("a\ud800", {}, "not valid Unicode"),
        ("a" + "&#x301;" * 101, {}, "101 combining marks"),
        ("a " * 10_001, {}, "limit is 20,000, or 200,000 when streamed"),
        ("a " * 100_001, {"streaming": True}, "limit is 200,000"),
        ("No.", {"duration": 4_097 / FRAME_RATE - PACE.seconds}, "4,097 frames, and the limit is 4,096"),
        ("…", {"duration": 36_000, "streaming": True}, "too long for so little text"),
        (passage(600), {"duration": 1}, "too short for this text"),
        (passage(600), {"duration": 8_000}, "limit is 7,200 s"),
        ("$777,777,777 " * 500, {"language": "en", "speed": 0.25}, "limit is 7,200 s"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_request_past_a_limit_is_refused_with_the_limit(text, options, message):
    with pytest.raises(InputError, match=message):
        plan(text, **options)


def test_a_text_is_judged_against_the_vocabulary_whole_and_at_once():
    with pytest.raises(InputError, match="lacks д а"):
        plan_chunks("Hello there.\n\n" + "да " * 50, *request(ENGLISH_ONLY), streaming=True)
    with pytest.raises(InputError, match="lacks д а"):
        plan('<p class="opening paragraph">да</p>', normaliser=ENGLISH_ONLY)
    assert plan(f"Привет!\n\n{passage(30)}", normaliser=ENGLISH_ONLY)[0].text == "Привет!"


def test_what_will_be_respelt_counts_as_known():
    assert plan("1234", normaliser=ENGLISH_ONLY, language="en")[0].text.startswith("one thousand")
    assert plan("да", normaliser=Normaliser(lexicon={"да": "dah"}, alphabet=ascii_letters))[0].text == "dah"
    with pytest.raises(InputError, match="lacks 1 2 3 4"):
        plan("1234", normaliser=ENGLISH_ONLY)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_deployment_may_ask_for_shorter_chunks(streaming):
    text, short = passage(300), Normaliser.described(Normaliser(chunk_seconds=8).describe())
    usual, shorter = (plan(text, streaming=streaming, normaliser=normaliser) for normaliser in (Normaliser(), short))
    assert max(chunk.seconds for chunk in shorter) <= 8 < max(chunk.seconds for chunk in usual)
    assert letters("".join(chunk.text for chunk in shorter)) == letters(text)


@pytest.mark.parametrize("speed", [1, 4])
def test_the_padding_of_a_short_first_chunk_is_taken_from_the_next_pause(speed):
    first, second = plan(f"Hi.\n\n{SENTENCES[0]}", speed=speed)
    assert first.pause == 0 and first.total_seconds == pytest.approx(0.85)
    samples = [round(seconds * F5_TTS.sample_rate) for seconds in (first.padding, second.pause)]
    assert sum(samples) == round(max(0.6 / speed, first.padding) * F5_TTS.sample_rate)


def test_a_job_has_a_sentence_a_chunk_and_one_seed():
    chunks = plan_job_chunks(" ".join(SENTENCES[:2] * 200), *request(seed=3))
    assert [(chunk.text, chunk.options.seed) for chunk in chunks] == [(text, 3) for text in SENTENCES[:2] * 200]


def test_rates_and_lengths_are_the_models():
    info = ModelInfo("other", 32_000, 640, Options(speed=1.0), max_frames=600, window_seconds=30.0)
    other = {"pace": Pace(5.0, PACE.transcript, 50.0), "info": info}
    assert 5 < max(chunk.seconds for chunk in plan(passage(200), **other)) <= 7
    roomy = other | {"info": replace(info, max_frames=4_096)}
    assert 20 < max(chunk.seconds for chunk in plan(passage(200), **roomy)) <= 25
    assert length(plan(passage(100), duration=30, **other)) == pytest.approx(30, abs=0.011)  # no frame is lost
    with pytest.raises(InputError, match=r"850 frames, and the limit is 600 \(12.0 s\)"):
        plan("No.", duration=12, **other)


LEXICON = {"St. Louis": "Saint Loo", "new york": "Noo York", "Go. The": "Gothe", "café": "caffay"}
CHINESE = Normaliser(alphabet=ascii_letters + "一~")  # it spells pinyin, and has no kanji
_PARTS = [
    *(f"{sentence} " for sentence in SENTENCES), "Dr. Lee paid $12.50. ", "It was No. 5 on Sept. 3. ", "42. ", "St. ",
    "Louis ", "New ", "York. ", "Go. ", "The ", "cafe\u0301 ", "2 ", "* ", "million ",
    "今天天气很好。", "共有47人。", "今日は学校へ行きます。", "У меня 3 кота. ",
    "[a link. Or 2]", "(http://a.b/c)", "**", "_", "🎉", "\x1b[1m", "\u200b", "“", "” ", '"', "'", "(", ") ",
    "1. ", "2) ", "\n", "\r\n", "\r\n\r\n", ":\n- [x] ", "\n# ", "\n> ", "\n```py\n", "\f",
]  # fmt: skip
_texts = prose | st.lists(st.sampled_from(_PARTS), min_size=1, max_size=40).map("".join).filter(str.strip)
_steps = st.lists(st.sampled_from([1, 1, 2, 3, 7, 40]), min_size=1, max_size=5)


def fed(text, steps=(1,), *, streaming=True, **choices):
    """The chunks that come before the flush and after it, for pieces whose lengths repeat `steps`."""
    chunker, early = Chunker(*request(**choices), streaming=streaming), []
    for start, end in pairwise([0, *accumulate(list(steps) * len(text))]):
        if start < len(text):
            chunker.feed(text[start:end])
            early += chunker.ready()
    chunker.flush()
    return early, list(chunker.ready())


def words(chunks):
    """Without spaces, since a word that is too long for a chunk may be cut anywhere."""
    return letters("".join(chunk.text for chunk in chunks))


@pytest.fixture(scope="module")
def _quick_chinese_numbers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chinese, "normalizer", lambda: lambda clause: re.sub(r"\d", "数", clause))
        yield


@pytest.mark.usefixtures("_quick_chinese_numbers")
@settings(quick, max_examples=200)
@given(_texts, _steps, st.sampled_from(["auto", "en", "zh", "ja", "none"]))
def test_any_division_of_a_text_gives_the_same_words_in_the_same_order(text, steps, language):
    choices = {"normaliser": Normaliser(language, LEXICON), "seed": 5}
    chunks = [chunk for some in fed(text, steps, **choices) for chunk in some]
    assert words(chunks) == words(plan(text, streaming=True, **choices))
    assert [(chunk.index, chunk.options.seed) for chunk in chunks] == [(n, 5 + n) for n in range(len(chunks))]
    assert not any(chunk.last for chunk in chunks[:-1])
    assert all(PACE.seconds + chunk.seconds <= limits.MAX_FRAMES / FRAME_RATE for chunk in chunks)


@pytest.mark.usefixtures("_quick_chinese_numbers")
@pytest.mark.parametrize(
    "text",
    [
        "» a) 4«. • 好 a) »",
        "'今。H“2.( a”す",
        "Да 7.Go to the sea 5",
        'We saw "Go. The end" there. We left at once. "',
        '(We "go) now." A 5 kg bag. We left it "',
        "We sail. 1) Да да. We saw 2 of them. 2) Go",
    ],
    ids=ascii,
)
def test_a_later_mark_that_moves_an_earlier_sentence_end_changes_no_word(text):
    choices = {"normaliser": Normaliser("auto", LEXICON)}
    early, late = fed(text, **choices)
    assert words(early + late) == words(plan(text, streaming=True, **choices))


@pytest.mark.parametrize(
    "sentence",
    [
        "It's the boys' turn, and they don't mind.",
        "She said “We must go. The tide is turning.”",
        'She said "We must go. The tide is turning."',
        "She called it 'the ship's own song' and left.",
        'We left (as "they" had asked) before noon.',
        "J. R. Lee came (see plan b) and went.",
    ],
)
def test_apostrophes_and_closed_marks_hold_nothing_back(sentence):
    early, _ = fed(f"{sentence} {SENTENCES[0]} We must go", language="auto")
    assert " ".join(chunk.text for chunk in early) == f"{sentence} {SENTENCES[0]}"


@settings(quick, max_examples=25)
@given(st.lists(st.sampled_from(SENTENCES), min_size=2, max_size=8), _steps, st.booleans())
def test_every_sentence_but_the_last_comes_before_the_flush(sentences, steps, streaming):
    early, late = fed(" ".join(sentences), steps, streaming=streaming, language="auto")
    assert " ".join(chunk.text for chunk in early) == " ".join(sentences[:-1])
    assert " ".join(chunk.text for chunk in late) == sentences[-1]
    assert late[-1].last


@pytest.mark.parametrize("unit", [passage(30) + " ", "word 12 ", "“Go. The 3 left. "])
def test_a_paragraph_of_several_windows_keeps_its_words_and_does_not_wait_for_its_end(unit):
    text, choices = unit * (4_500 // len(unit)), {"normaliser": Normaliser("en", LEXICON)}
    early, late = fed(text, [7], **choices)
    assert words(early + late) == words(plan(text, **choices))
    assert len(words(early)) > len(words(late))


@pytest.mark.parametrize(
    ("text", "normaliser", "settled"),
    [
        ("It is late. We must go", Normaliser(), ["It is late."]),
        ("It is late.\r\n\r", Normaliser(), ["It is late."]),
        ("# A title\n", Normaliser(), ["A title"]),
        ("It is late. See [this page. It is good](http", Normaliser(), []),
        ("It is late. We saw St. Louis and", Normaliser(lexicon=LEXICON), ["It is late."]),
        ("He said “Go. The tide is", Normaliser(lexicon=LEXICON), []),
        ("42.\n\nIt is late. We must go", Normaliser("auto"), []),
        ("42.\n\nIt is late. We must go", Normaliser("en"), ["forty-two.", "It is late."]),
        ("今天天气很好。我们走", CHINESE, ["今天天气很好。"]),
        ("今天天气很好。我们走", Normaliser("zh"), ["今天天气很好。"]),
        ("第2章\n\n今天天气很好。我们走", replace(CHINESE, language="auto"), []),
        ("Привет! It is late. We must leave the harbour now", ENGLISH_ONLY, ["Привет!", "It is late."]),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_settled_comes_at_once_and_the_rest_is_held_back(text, normaliser, settled):
    assert [chunk.text for chunk in fed(text, normaliser=normaliser)[0]] == settled


def test_kanji_that_could_be_chinese_wait_for_the_text_to_show_its_language():
    text, both = "学校\n\n今日はいきます。", Normaliser(alphabet="学校今日はいきます一")
    early, late = fed(text, normaliser=both)
    assert not early and [chunk.options.language for chunk in late] == ["ja", "ja"]
    assert fed(text, normaliser=both, language="ja")[0][0].text == "学校"


def test_a_duration_waits_for_the_flush():
    choices = {"duration": 30, "seed": 1}
    assert fed(passage(80), [9], **choices) == ([], plan(passage(80), streaming=True, **choices))


def test_text_that_is_fed_while_chunks_are_being_read_is_not_missed():
    chunker = Chunker(*request(), streaming=True)
    chunker.feed("It is late. We must go")
    chunks = chunker.ready()
    assert next(chunks).text == "It is late."
    chunker.feed(" now.")
    chunker.flush()
    assert [(chunk.text, chunk.last) for chunk in chunks] == [("We must go now.", True)]
    with pytest.raises(InputError, match="has been flushed"):
        chunker.feed("More.")


@pytest.mark.parametrize(
    ("text", "choices", "message"),
    [
        (" \n", {}, "text is empty"),
        ("a" * 700 + "\ud800", {}, "character 701 is half of a pair"),
        ("a " * 10_001, {"streaming": False}, "limit is 20,000"),
        ("$777,777,777 " * 500, {"streaming": False, "language": "en", "speed": 0.25}, "limit is 7,200 s"),
        (passage(900) + " a" + "\u0301" * 101 + f". {passage(9)}", {}, "101 combining marks"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_the_limits_hold_for_a_text_in_pieces(text, choices, message):
    with pytest.raises(InputError, match=message):
        fed(text, [60], **choices)


@pytest.mark.parametrize("text", ["Привет! Как дела? Всё хорошо.", "今日は学校へ行きます。さんぽにいきましょう。"])
def test_nothing_is_given_of_a_text_that_the_model_cannot_say(text):
    chunker = Chunker(*request(CHINESE), streaming=True)
    for character in text:
        chunker.feed(character)
        assert not list(chunker.ready())
    with pytest.raises(InputError, match="lacks"):
        chunker.flush()


def live(pieces, *, cuts=False, **choices):
    """The texts of the chunks that come after each piece, and last those that come after the flush."""
    chunker, given = Chunker(*request(**{"language": "en", **choices}), streaming=True, by_clause=True), []
    for piece in pieces:
        chunker.feed(piece)
        if cuts:
            chunker.cut()
        given.append([chunk.text for chunk in chunker.ready()])
    chunker.flush()
    return [*given, [chunk.text for chunk in chunker.ready()]]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Thanks for calling us, h", "Thanks for calling us,"),
        ("Thanks for calling us, J", "Thanks for calling us,"),
        ("Here is the plan: w", "Here is the plan:"),
        ("It costs $12, a", "It costs twelve dollars,"),
        ("Thanks for calling us,", None),
        ("Well, t", "Well,"),
        ("It was on March 3, 2", None),
        ("We moved to Austin, T", None),
        ("It costs about $1,2", None),
        ("We all said hello, w", None),
        ("See [the first page, a", None),
    ],
)
def test_the_first_chunk_may_end_at_a_clause_that_is_safe_to_read(text, first):
    early, _ = live([text], normaliser=Normaliser(lexicon={"Hello, world": "hi"}))
    assert early == [first] * bool(first)


def test_only_the_first_chunk_goes_by_clause():
    given = live(["Thanks for calling us, a", "nd for your kind words, s", "ir. We must go"])
    assert given == [["Thanks for calling us,"], [], ["and for your kind words, sir."], ["We must go"]]
    assert live(["今天天气真的很好，我"], language="zh")[0] == ["今天天气真的很好，"]


_CLAUSES = [
    "thanks for calling us", "Your PIN", "is 7093", "on Monday", "March 3", "2024", "$1,250", "Austin", "TX", "5 ft",
    "3 in", "Dr. Lee", "New York", "Henry", "IV", "and so on", "Mon", "at 5", "pm", "the 1990s", "1", "or 3 kg",
]  # fmt: skip
_clauses = st.tuples(st.sampled_from(_CLAUSES), st.sampled_from([", ", ", ", " ", "; ", ": ", " — ", ". "]))


@settings(quick, max_examples=150)
@given(st.lists(_clauses.map("".join), min_size=2, max_size=8).map("".join), st.sampled_from([1, 3, 4]))
def test_starting_at_a_clause_changes_no_word(text, size):
    choices = {"normaliser": Normaliser("en", LEXICON)}
    given = live([text[start : start + size] for start in range(0, len(text), size)], **choices)
    assert letters("".join(map("".join, given))) == words(plan(text, streaming=True, **choices))


@pytest.mark.parametrize(
    ("pieces", "spoken"),
    [
        (["Hi.", "It is $12.", "50 came."], ["Hi.", "It is twelve dollars.", "fifty came."]),
        (["Wait <break ti", 'me="1s" /> go'], ["Wait", "go"]),
        (["Wait [pause:", "1s] go"], ["Wait", "go"]),
        (["See [the pa", "ge](http://a", ".b) now"], ["See", "", "the page now"]),
        (["<think>Let me see.", "And so.</think>", "Yes."], ["", "", "Yes."]),
        (["Steps:", "## Next", "- one thing", ", and more"], ["Steps:", "Next", "one thing", "and more"]),
        (["If a < b", " ", "**we go**"], ["If a < b", "", "we go"]),
        (["Press [ to go on. ", "If x<y we stop."], ["Press [ to go on.", "If x<y we stop."]),
        (["Go [pause:1.", '5s] to <a href="http://a.', 'b">it</a>'], ["Go", "to", "it"]),
        (["Nut free: ❌", "Sorry"], ["Nut free: no", "Sorry"]),
    ],
)
def test_a_cut_releases_all_but_an_unfinished_tag_or_link(pieces, spoken):
    assert [" ".join(texts) for texts in live(pieces, cuts=True)] == [*spoken, ""]


@pytest.mark.usefixtures("_quick_chinese_numbers")
def test_a_cut_waits_for_no_sign_of_the_language():
    assert live(["42.", "共有4人。"], cuts=True, language="auto") == [["forty-two."], ["共有数人。"], []]


def test_sentences_that_were_cut_share_a_chunk_if_they_have_arrived():
    chunker = Chunker(*request(), streaming=True)
    for sentence in ["It is late now.", "We must go.", "Come along."]:
        chunker.feed(sentence)
        chunker.cut()
    assert [chunk.written for chunk in chunker.ready()] == ["It is late now.", "We must go. Come along."]


@pytest.mark.usefixtures("_quick_chinese_numbers")
@settings(quick, max_examples=150)
@given(_texts, st.sampled_from([1, 3, 7, 40]), st.sampled_from(["auto", "en", "none"]))
def test_cuts_anywhere_leave_no_sign_of_markup_and_keep_plain_words(text, size, language):
    given = live([text[start : start + size] for start in range(0, len(text), size)], cuts=True, language=language)
    spoken = "".join(map("".join, given))
    assert not re.search("[\ufdd0-\ufdef]", spoken)
    if language == "none" and not re.search(r"[\[`\x1b]|\d[.)]", text):
        assert letters(spoken) == letters(text)
