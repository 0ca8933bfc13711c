import unicodedata

import pytest

from f5serve.core.options import Options
from f5serve.streaming.model_info import F5_TTS
from tests.support.texts import PACE, pace_of, plan_job_chunks

PACES = [
    PACE,
    pace_of(200, "x" * 70),
    pace_of(900, "Very slow speech."),
    pace_of(400, "对，这就是我，万人敬仰的太乙真人。"),
]


def speech_frames(pace, text, options):
    return round(pace.seconds_for(text, options) * pace.frame_rate)


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize("text", ["No.", "Okay.", "Room 4", "好。"])
def test_a_short_phrase_has_time_to_be_spoken_and_follows_speed(pace, text):
    frames = speech_frames(pace, text, Options())
    assert frames / pace.frame_rate >= 0.69
    assert speech_frames(pace, text, Options(speed=2)) == pytest.approx(frames / 2, abs=1)
    assert speech_frames(pace, text, Options(speed=0.5)) == pytest.approx(frames * 2, abs=1)


@pytest.mark.parametrize("pace", PACES)
def test_duration_never_falls_as_text_grows(pace):
    frames = [speech_frames(pace, "x" * size, Options()) for size in range(1, 100)]
    assert frames == sorted(frames)
    assert frames[0] < frames[14] < frames[29]


def test_a_sentence_gets_upstreams_frames():
    transcript_bytes = len(PACE.transcript) + len(".  ")
    assert speech_frames(PACE, "x" * 90, Options(speed=1.2)) == int(500 / transcript_bytes * 90 / 1.2)


@pytest.mark.parametrize("size", [5, 10, 30, 200])
def test_size_for_inverts_seconds_for(size):
    seconds = PACE.seconds_for("x" * size, Options())  # rounded down to a frame
    assert PACE.size_for(seconds) <= size < PACE.size_for(seconds + 1 / PACE.frame_rate)


def test_a_duration_overrides_speed():
    assert speech_frames(PACE, "No.", Options(duration=3.2, speed=2)) == 300


# One sentence, and the seconds that eSpeak NG 1.51 takes to say it.
SAID = {
    "en": ("The train was late again this morning, so we walked along the river to the office.", 4.42),
    "hi": ("आज सुबह ट्रेन फिर देर से आई, इसलिए हम नदी के किनारे पैदल दफ़्तर गए।", 4.49),
    "ru": ("Сегодня утром поезд снова опоздал, поэтому мы пошли в офис пешком вдоль реки.", 4.45),
    "el": ("Το τρένο άργησε πάλι σήμερα το πρωί, οπότε περπατήσαμε δίπλα στο ποτάμι ως το γραφείο.", 5.06),
    "ar": ("تأخر القطار مرة أخرى هذا الصباح، لذلك مشينا على طول النهر إلى المكتب.", 6.86),
    "he": ("הרכבת איחרה שוב הבוקר, אז הלכנו ברגל לאורך הנהר עד המשרד.", 4.14),
    "bn": ("আজ সকালে ট্রেন আবার দেরি করেছিল, তাই আমরা নদীর ধার দিয়ে হেঁটে অফিসে গেলাম।", 5.33),
    "ta": ("இன்று காலை ரயில் மீண்டும் தாமதமாக வந்தது, அதனால் நாங்கள் அலுவலகத்திற்கு நடந்து சென்றோம்.", 5.69),
    "ko": ("오늘 아침에도 기차가 늦어서, 우리는 강을 따라 사무실까지 걸어갔습니다.", 5.59),
    "vi": ("Sáng nay tàu lại đến muộn, nên chúng tôi đi bộ dọc bờ sông đến văn phòng.", 4.08),
}
JAPANESE = "今朝も電車が遅れたので、私たちは川に沿って会社まで歩きました。"
HINDI, ENGLISH = SAID["hi"][0], SAID["en"][0]


def pace_in(language):
    text, seconds = SAID[language]
    return pace_of(round(seconds * PACE.frame_rate), text)


@pytest.mark.parametrize("language", SAID)
def test_a_text_in_another_script_than_the_clips_takes_its_own_time(language):
    for clip, spoken in [("en", language), (language, "en")]:
        text, seconds = SAID[spoken]
        assert pace_in(clip).seconds_for(text, Options()) == pytest.approx(seconds, rel=0.25)


@pytest.mark.parametrize("clip", ["en", "hi", "ru"])
def test_each_part_of_a_mixed_text_takes_its_own_time(clip):
    texts, seconds = zip(*SAID.values(), strict=True)
    assert pace_in(clip).seconds_for(" ".join(texts[:3]), Options()) == pytest.approx(sum(seconds[:3]), rel=0.25)


@pytest.mark.parametrize(
    ("transcript", "text"),
    [
        *((text, text[5:]) for text, _ in SAID.values()),
        (ENGLISH, "“Café, naïve — it’s Nguyễn’s phở…”"),
        (ENGLISH, "Let π be it."),
        (ENGLISH, "对，这就是我，OK？"),
        ("对，这就是我，万人敬仰的太乙真人。", ENGLISH),
        (JAPANESE, "ありがとうございます。"),
        (SAID["vi"][0], "Xin chào các bạn."),
        (SAID["ar"][0], "ذَهَبَ الوَلَدُ إِلَى المَدْرَسَةِ"),
        (SAID["ru"][0], f"Google: {SAID['ru'][0]}"),
        (HINDI, "12, 13"),
        ("12, 13", HINDI),
    ],
    ids=lambda text: ascii(text)[1:13],
)
def test_in_the_clips_script_and_between_english_and_chinese_time_goes_by_bytes(transcript, text):
    assert pace_of(400, transcript).size(text) == len(text.encode())


def test_the_way_that_letters_are_written_adds_no_time():
    for text in (SAID["ko"][0], SAID["vi"][0]):
        assert PACE.size(unicodedata.normalize("NFD", text)) == pytest.approx(PACE.size(text), rel=0.1)
    assert PACE.size("ذَهَبَ الوَلَدُ") == PACE.size("ذهب الولد")


def test_kana_are_shorter_than_chinese_characters():
    assert PACE.size("ありがとう") < 0.75 * PACE.size("万人敬仰的")


@pytest.mark.parametrize("clip", ["en", "hi", "vi"])
@pytest.mark.parametrize(
    "unit",
    ["and so on ", "और फिर हम चले ", "और so फिर on ", "x", "ภาษาไทย", "ذَهَبَ ", "မြန်မာ စာ ", "ở đó and there "],
    ids=ascii,
)
def test_chunks_fill_the_models_window_and_never_pass_it(clip, unit):
    pace, text = pace_in(clip), unit * (2_000 // len(unit))
    chunks = plan_job_chunks(text, pace, Options(seed=0).over(F5_TTS.defaults), F5_TTS)
    assert "".join(chunk.text for chunk in chunks).replace(" ", "") == text.replace(" ", "")
    assert 0.5 < max(chunk.seconds for chunk in chunks) / (F5_TTS.window_seconds - pace.seconds) <= 1


@pytest.mark.parametrize("language", SAID)
@pytest.mark.parametrize("frames", [100, 2_000])
def test_without_a_transcript_the_pace_is_ordinary_in_any_script_however_long_the_clip(language, frames):
    pace, (text, seconds) = pace_of(frames, ""), SAID[language]
    assert 0.9 < pace.seconds_for(text, Options()) / seconds < 1.5  # eSpeak is brisk
    assert pace.size_for(pace.seconds_for(text, Options())) == pytest.approx(pace.size(text), rel=0.01)
