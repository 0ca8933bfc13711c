import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve.text.feed import Signal
from f5serve.text.pace import size
from f5serve.text.sentences import WINDOW, sentences
from f5serve.text.splitting import Break, Budget, split
from tests.support.texts import passage, prose, quick

_budgets = st.lists(st.integers(0, 300), min_size=4, max_size=4).map(lambda sizes: Budget(*sorted(sizes)))
_anything = st.text(st.characters(codec="utf-8"), min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


def chunks(text, aim, most=None, language="en"):
    budget = Budget(0, 0, aim, most or aim)
    return [(words.strip(), kind) for words, kind in parts(text, budget, language)]


def parts(text, budget, language):
    *found, end = split(sentences([text, Signal.END], language), lambda: budget, language)
    assert end is Signal.END
    return found


@quick
@given(prose | _anything, _budgets, st.sampled_from(["en", "zh", "hi", "ar", "ja", "de", "none"]))
def test_nothing_is_lost_repeated_or_reordered_and_no_chunk_is_too_long(text, budget, language):
    found = [words for words, _ in parts(text, budget, language)]
    assert "".join(found) == text
    assert all(size(words.strip()) <= budget.most or len(words.strip()) == 1 for words in found)


@pytest.mark.parametrize("unit", [passage(50) + " ", "word ", "长", "x", '"Quoted. Twice. '])
def test_text_longer_than_the_window_is_whole(unit):
    text = (unit * (3 * WINDOW // len(unit))).strip()
    found = [words for words, _ in parts(text, Budget(0, 200, 200, 200), "en")]
    assert "".join(found) == text
    assert all(size(words.strip()) <= 200 for words in found)
    assert len(found) < size(text) / 100


@pytest.mark.parametrize("aim", range(1, 60))
def test_abbreviations_and_numbers_stay_whole(aim):
    text = "Dr. Lee paid $12.50 at 3:45 p.m. Then he left."
    found = [words for words, _ in chunks(text, aim, most=200)]
    assert " ".join(found) == text
    assert all(any(whole in words for words in found) for whole in ("Dr. Lee", "$12.50", "3:45 p.m."))


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Lee paid $12.50 at 3:45 p.m.", "Then he left."],
        ["See www.BBC.co.uk/News or example.com/search?Q=1.", "It is in Vol. II of the set."],
        ["今天天气很好。", "你想去公园吗？", "走吧！"],
        ["今日は晴れです。", "散歩に行きましょう。"],
        ["यह एक किताब है।", "वह घर जा रहा है।"],
        ["كيف حالك اليوم؟", "أنا بخير."],
    ],
)
def test_sentences_are_found_in_every_script(parts):
    assert [words for words, _ in chunks(" ".join(parts), 200, language="none")] == parts


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("When the rain stopped, ", "we all walked down to the old harbour."),
        ("雨停了以后，", "我们一起走到了港口。"),
        ("雨がやんでから、", "みんなで港まで歩いた。"),
        ("عندما توقف المطر، ", "مشينا إلى الميناء."),
    ],
)
def test_a_long_sentence_is_cut_at_its_clause(head, tail):
    assert chunks(head + tail, size(tail) + 8) == [(head.strip(), Break.CLAUSE), (tail, Break.PARAGRAPH)]


def test_a_long_quotation_is_cut_at_its_own_sentences():
    found = chunks("“We must go now. The tide is turning, and fast. Bring the lamp.”", 35)
    assert found[0] == ("“We must go now.", Break.SENTENCE)


def test_without_punctuation_a_cut_comes_before_a_phrase_and_never_after_an_article():
    found = chunks("we walked down to the harbour and watched the boats come home", 36)
    assert found[0] == ("we walked down to the harbour", Break.PHRASE)
