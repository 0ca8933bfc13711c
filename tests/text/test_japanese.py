import pytest

from f5serve import InputError
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.alphabets import is_japanese
from f5serve.text.normaliser import Normaliser

SENTENCE = "今日は学校へ行きます。"
KANA = [" ", "。", *map(chr, range(0x3041, 0x3097))]
WITH_PINYIN = Normaliser(alphabet=Vocabulary([*KANA, "yi1"]).alphabet)


@pytest.mark.parametrize(
    ("text", "language"), [(SENTENCE, "ja"), (SENTENCE, "auto"), (SENTENCE, "none"), ("今日", "ja")]
)
def test_unknown_kanji_are_refused_by_name(text, language):
    with pytest.raises(InputError, match=r"Japanese.*lacks the kanji 今 日.*in kana"):
        WITH_PINYIN.check(text, language)


@pytest.mark.parametrize(
    ("text", "language"),
    [("きょうは。", "ja"), ("今日", "auto"), ("约翰・史密斯", "auto"), ("奈雪の茶", "zh"), ("[きょう](/今日)", "ja")],
)
def test_kana_and_chinese_are_not(text, language):
    WITH_PINYIN.check(text, language)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("iPhoneの設定を開く", True),
        ("東京都知事選挙の結果", True),
        ("The sign at the station said 東京へようこそ in red.", False),
        ("我们今天下午一起去市中心新开的那家奈雪の茶喝点东西吧", False),
    ],
)
def test_with_no_language_most_of_a_text_decides(text, expected):
    assert is_japanese(text, "auto") == expected


def test_the_lexicon_can_give_kanji_their_kana():
    normaliser = Normaliser(lexicon={"今日": "きょう"}, alphabet=WITH_PINYIN.alphabet)
    normaliser.check("今日は。", "ja")
    with pytest.raises(InputError, match=r"kanji 学 校 行\."):
        normaliser.check(SENTENCE, "ja")


def test_the_kanji_for_one_is_told_from_its_pinyin():
    for tokens in (["一"], ["一", "yi1"]):
        Normaliser(alphabet=Vocabulary([*KANA, *tokens]).alphabet).check("一つ", "ja")
    with pytest.raises(InputError, match="kanji 一"):
        Normaliser(alphabet=Vocabulary([*KANA, "日", "yi1"]).alphabet).check("一つ", "ja")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("pinyin", SENTENCE), ("char", SENTENCE), ("legacy-pinyin", " 今 日 は 学 校 へ 行 き ま す。")],
)
def test_known_kanji_are_their_own_tokens(mode, expected):
    vocabulary = Vocabulary([*KANA, *"今日学校行", "jin1", "ri4"], mode)
    assert "".join(vocabulary.tokens[index] for index in vocabulary.encode(SENTENCE, japanese=True)) == expected


def test_no_number_in_a_japanese_text_is_read_in_mandarin():
    heading, _ = map(list, Normaliser().read(f"第2章\n\n{SENTENCE}", "auto"))
    assert heading[0].spoken == "第2章"
