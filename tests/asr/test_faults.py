from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.asr.faults import find_faults, size_of
from f5serve.asr.units import language_of
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.text.normaliser import Normaliser

LEXICON = {"Siobhan": "shiv awn", "SQL": "sequel", "Nguyen": "win", "W3C": "World Wide Web Consortium"}
LONG = (
    "When the storm had finally passed over the harbour, the tired sailors counted their boats, mended every torn net, "
    "and walked slowly home along the cliff to tell their families that nobody had been lost."
)


def faults(text, heard, language="auto"):
    reader = Normaliser(lexicon=LEXICON, tags=("[breath]", "<strong>"))
    words = tuple(word for paragraph in reader.read(text, language) for each in paragraph for word in each.words)
    chunk = Chunk("".join(word.spoken for word in words), Options(), words=words)
    return find_faults(chunk, heard, language_of(chunk.text, language))


@pytest.mark.parametrize(
    ("text", "heard"),
    [
        ("“Well—no,” she said… (It was LATE!)", "Well, no, she said. It was late."),
        ("In 1987 it cost $48.50, or 35% more.", "In 1987, it cost $48.50 or 35 percent more."),
        ("In 1987 it cost $5.", "In nineteen eighty-seven it cost five dollars."),
        ("Twelve hundred and fifty men came on the third.", "1,250 men came on the 3rd."),
        ("It leaves at 6:45, from gate 12.", "It leaves at 6.45 from gate 12."),
        ("It leaves at six forty-five.", "It leaves at 6:45."),
        ("One, two, three, go!", "1, 2, 3, go!"),
        ("I went too.", "I went 2."),
        ("Chapter IV", "Chapter 4."),
        ("It weighs 5 kg.", "It weighs five kilograms."),
        ("The grey colour of the theatre's centre.", "The gray color of the theater's center."),
        ("They realised that the neighbour had travelled.", "They realized that the neighbor had traveled."),
        ("Any one may e-mail the café to-day, OK?", "Anyone may email the cafe today, okay?"),
        ("Their knight rode by the sea.", "There night road by the see."),
        ("Mister Brown cannot come, and I am glad.", "Mr. Brown can't come, and I'm glad."),
        ("Then Siobhan and Nguyen wrote SQL for the W3C.", "Then Chevonne and Wynn wrote SQL for the W3C."),
        ("Then Siobhan wrote SQL.", "Then Siobhan wrote sequel."),
        ("They met Katharine at Netherfield.", "They met Catherine at Nether Feld."),
        ("Well [breath] that is <strong>all</strong>.", "Well, that is all."),
        ("他说这里共有25个人。", "她說這裡共有二十五個人"),
        ("我在2024年用了SQL。", "我在2024年用了 SQL"),
    ],
)
def test_another_way_to_write_the_same_speech_is_no_fault(text, heard):
    assert faults(text, heard) == []


@pytest.mark.parametrize(
    ("text", "heard", "found"),
    [
        (LONG, LONG.replace("mended every torn net, ", ""), 'lost "mended every torn net"'),
        ("We must not go home.", "We must go home.", 'lost "not"'),
        ("We must go home.", "We must go go home.", 'added "go"'),
        ("The smallest birds fly far.", "The solist birds fly far.", '"solist" for "smallest"'),
        ("It holds 15 people.", "It holds 50 people.", '"fifty" for "fifteen"'),
        ("It holds 80 people.", "It holds 8 people.", '"eight" for "eighty"'),
        ("Oh, I see.", "I see.", 'lost "oh"'),
        ("It holds 15 people.", "It holds people.", 'lost "fifteen"'),
        ("Then Siobhan left.", "Then left.", 'lost "siobhan"'),
        ("They met Katharine there.", "They met Robert there.", '"robert" for "katharine"'),
        ("Good night.", "", 'lost "good night"'),
        ("今天天气很好，我们去公园散步。", "今天天气很好我们散步", 'lost "去公园"'),
    ],
)
def test_lost_added_and_garbled_words_are_named(text, heard, found):
    assert list(map(str, faults(text, heard))) == [found]


def test_a_language_whose_numbers_we_do_not_read_may_have_them_either_way():
    assert not faults("Es kamen dreiundzwanzig Gäste.", "Es kamen 23 Gäste.", "de")
    assert not faults("Es kamen 23 Gäste.", "Es kamen dreiundzwanzig Gäste.", "de")
    assert size_of(faults("Es kamen dreiundzwanzig Gäste.", "Es kamen Gäste.", "de")) == 1
    assert size_of(faults("Es kamen 23 Gäste.", "Es kamen 32 Gäste.", "de")) == 1


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 34), st.integers(1, 6))
def test_any_lost_run_of_words_is_found_at_its_size(start, length):
    words = LONG.split()
    kept = words[:start] + words[start + length :]
    assert size_of(faults(LONG, " ".join(kept))) == len(words) - len(kept)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(max_size=40), st.sampled_from(["en", "zh", "de"]))
def test_whatever_whisper_writes_can_be_judged_and_matches_itself(heard, language):
    chunk = Chunk("Seven ships", Options())
    assert find_faults(chunk, heard, language)
    assert not find_faults(replace(chunk, text=heard), heard, language)
