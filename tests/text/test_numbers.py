import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.text.normaliser import Normaliser
from tests.support.texts import quick


def spoken(text, language, normaliser=None):
    normaliser = normaliser or Normaliser()
    paragraphs = normaliser.read(text, normaliser.language_for(language))
    return "".join(sentence.spoken for paragraph in paragraphs for sentence in paragraph)


ENGLISH = {
    "$12.50": "twelve dollars and fifty cents",
    "$1,250": "one thousand two hundred fifty dollars",
    "$0.99 or £1.01": "ninety-nine cents or one pound and one penny",
    "$1.5M, $5 million": "one point five million dollars, five million dollars",
    "$5-10 or 20 €": "five to ten dollars or twenty euros",
    "$1,000-2,000": "one thousand to two thousand dollars",
    "$1.50-2.00": "one dollar and fifty cents to two dollars",
    "$50k-60k": "fifty thousand dollars to sixty thousand dollars",
    "$1.5-2 million": "one point five to two million dollars",
    "$10/month or $25/hr": "ten dollars per month or twenty-five dollars per hour",
    "A $5 bill, an $8 million deal": "A five dollar bill, an eight million dollar deal",
    "a 10 km run, vitamin A 5 mg": "a ten kilometer run, vitamin A five milligrams",
    "+5% or ±2 mm": "plus five percent or plus or minus two millimeters",
    "3:45": "three forty-five",
    "3.45pm or 9.05 a.m.": "three forty-five PM or nine oh five a.m.",
    "at 12:00, 9:05 or 10:30am": "at twelve o'clock, nine oh five or ten thirty AM",
    "the 1980s": "the nineteen eighties",
    "the '90s had 100s of them": "the nineties had hundreds of them",
    "21st": "twenty-first",
    "PIN 7093": "PIN seven zero nine three",
    "555-0142": "five five five, zero one four two",
    "Call 911 or (415) 555-0142.": "Call nine one one or four one five, five five five, zero one four two.",
    "in 1066, 1905 and 2020-2021": "in ten sixty-six, nineteen oh five and twenty twenty to twenty twenty-one",
    "On Jan. 5, 2024": "On January fifth, twenty twenty-four",
    "May 5-7 and June 1st": "May fifth to seventh and June first",
    "2024-03-09": "March ninth, twenty twenty-four",
    "12/25/2026": "December twenty-fifth, twenty twenty-six",
    "25.12.2026": "the twenty-fifth of December, twenty twenty-six",
    "01/02/2024": "one, two, twenty twenty-four",
    "10-20% at -5 °C": "ten to twenty percent at minus five degrees Celsius",
    "1 kg, 2.5 km, 1 ft": "one kilogram, two point five kilometers, one foot",
    "1½ or 3/4": "one and one half or three quarters",
    "2+2=4, 16:9, 24/7": "two plus two equals four, sixteen to nine, twenty-four seven",
    "mp3 v1.2.3 #4 007": "mp three v one point two point three number four zero zero seven",
    "I said no. 3 men left.": "I said no. three men left.",
    "500-1000 of 1,000,000": "five hundred to one thousand of one million",
    'He said "no" \\ twice.': 'He said "no" \\ twice.',
}
CHINESE = {
    "共有47人": "共有四十七人",
    "他说：“我有2个苹果。”": "他说：“我有两个苹果。”",
    "2024年3月5日，增长了12.5%。": "二零二四年三月五日，增长了百分之十二点五。",
    '他说"3点"好': '他说"三点"好',
    "歼-20和米格-29": "歼二十和米格二十九",
    "我用GPT-5写作": "我用GPT 五写作",
    "利润-200万，气温–5°C，零下-3度": "利润负二百万，气温负五摄氏度，零下三度",
    "下降5%-8%，或10-20%": "下降百分之五到百分之八，或百分之十到百分之二十",
    "9点-10点，第1-3章，¥100-200": "九点到十点，第一到三章，一百元到两百元",
    "8：45分，9：00—17：00": "八点四十五分，九点到十七点",
    "5-3=2，比分3-2，2024-03-05": "五减三等于二，比分三比二，二零二四年三月五日",
    "订单XY34-56，图2-1": "订单XY三四杠五六，图二杠一",
    "₹7,50,000，$1,250，2,50€": "七十五万印度卢比，一千二百五十美元，二点五零欧元",
    "共3 000 000人，增长1,200%": "共三百万人，增长百分之一千二百",
    "血压140/90，3.2kWh，5‰": "血压一百四十比九十，三点二千瓦时，千分之五",
}


@pytest.mark.parametrize(("written", "words"), ENGLISH.items())
def test_english(written, words):
    assert spoken(written, "en") == words


@pytest.mark.parametrize(("written", "words"), CHINESE.items())
def test_chinese(written, words):
    assert spoken(written, "zh-CN") == words


def test_chinese_words_beside_a_number_keep_their_own_links():
    [sentence] = next(Normaliser().read("共有47人和2只猫", "zh"))
    assert [word.written for word in sentence.words] == ["共", "有", "47", "人", "和", "2", "只", "猫"]
    assert [word.spoken for word in sentence.words] == ["共", "有", "四十七", "人", "和", "两", "只", "猫"]


@pytest.mark.parametrize("language", ["de", "none", None])
def test_other_languages_keep_their_digits(language):
    assert spoken("47 Äpfel", language) == "47 Äpfel"


def test_a_request_overrides_its_deployment():
    assert spoken("47", None, Normaliser("en")) == "forty-seven"
    assert spoken("47", "zh", Normaliser("en")) == "四十七"
    assert spoken("47", "none", Normaliser("en")) == "47"


def test_auto_follows_the_script_of_each_sentence():
    assert spoken("I have 2. 共有47人。У меня 3 кота.", "auto") == "I have two. 共有四十七人。У меня 3 кота."
    assert spoken("47", "auto") == "forty-seven"
    for text in ("It costs $19⁹⁹ today.", "Pay $5 for C₁₂ now.", "On the 4ᵗʰ pay $5.", "Steps ①② cost $5."):
        assert spoken(text, "auto") == spoken(text, "en") != text


_NUMERIC = st.lists(
    st.text("0123456789", min_size=1, max_size=20)
    | st.sampled_from([*" .,:/-+$€%'#½x٣", "am", "th", "s", "May ", "PIN ", " kg", "0", "1", "12", "2024"]),
    max_size=12,
).map("".join)


@settings(quick, max_examples=400)
@given(_NUMERIC)
def test_english_leaves_no_digit_and_no_neighbour_lost(middle):
    words = spoken(f"Before {middle} after", "en")
    assert not re.search(r"\d", words)
    assert words.startswith("Before") and words.endswith("after")


@quick
@given(_NUMERIC)
def test_chinese_keeps_the_words_around_a_number(middle):
    words = spoken(f"前面{middle}后面", "zh")
    assert words.startswith("前面") and words.endswith("后面")


def test_a_number_too_long_for_a_quantity_is_read_by_digit():
    assert spoken("9" * 1500, "en").split() == ["nine"] * 1500
