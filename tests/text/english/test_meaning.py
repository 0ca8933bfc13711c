"""No digit, sign or unit is dropped or invented. The words are parsed back without the rules' code."""

import calendar
import re
from collections import Counter
from decimal import Decimal
from random import Random

from f5serve.text import english
from f5serve.text.links import LinkedText

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
VALUES = {word: n for n, word in enumerate(_SMALL.split())} | {
    word: 20 + 10 * n for n, word in enumerate(_TENS.split())
}
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
# Every word that stands for digits.
STANDS_FOR = {
    **VALUES,
    **{re.sub("y$", "ie", word) + ending: n for word, n in VALUES.items() for ending in ("s", "es", "th", "ths")},
    **{
        word + ending: n
        for word, n in {
            "first": 1,
            "third": 3,
            "fifth": 5,
            "eighth": 8,
            "ninth": 9,
            "twelfth": 12,
            "quarter": 4,
        }.items()
        for ending in ("", "s")
    },
    **{month: n for n, month in enumerate(calendar.month_name) if n},
    "half": 2,
    "halves": 2,
}
UNITS = {
    " kg": "kilogram", " g": "gram", "%": "percent", " °C": "degree Celsius", " kWh": "kilowatt hour",
    "ms": "millisecond", " cm²": "square centimeter", " km/h": "kilometer per hour", " €": "euro",
    " USD": "US dollar",
}  # fmt: skip
PIECES = [
    *" ,.:/-–+%$€#x(",
    " ",
    "-",
    " - ",
    " kg",
    "am",
    " pm",
    "th",
    "AB",
    "Order ",
    "PIN ",
    "call ",
    "in ",
    "rated ",
]


def value_of(words):
    whole, _, decimals = words.partition(" point ")
    total = group = 0
    for word in re.split("[ -]", whole):
        if word in SCALES:
            total, group = total + group * SCALES[word], 0
        else:
            group = group * 100 if word == "hundred" else group + VALUES[word]
    return Decimal(f"{total + group}.{''.join(str(VALUES[word]) for word in decimals.split())}")


def written_as(random, value):
    """In one of the world's notations."""
    whole, _, decimals = f"{value:,}".partition(".")
    style = random.choice(["english", "indian", "spaces", "thin spaces", "german"])
    if style == "indian":
        plain = whole.replace(",", "")
        whole = ",".join(filter(None, [re.sub(r"(?<=\d)(?=(\d\d)+$)", ",", plain[:-3]), plain[-3:]]))
    elif style != "english" and (style != "german" or decimals):
        return whole.replace(
            ",", {"spaces": " ", "thin spaces": "\u202f", "german": "."}[style]
        ) + f",{decimals}".rstrip(",")
    return f"{whole}.{decimals}".rstrip(".")


def test_an_amount_keeps_its_value_sign_and_unit():
    random = Random(1)
    for _ in range(1000):
        symbol, unit = random.choice(list(UNITS.items()))
        places = random.choice([0, 0, 1, 2])
        value = Decimal(random.randrange(1, 10 ** random.randint(1, 10))).scaleb(-places)
        sign = random.choice(["", "", "-", "–", "−"])
        written = f"It was {sign}{written_as(random, value)}{symbol} then."
        spoken = english.spell_numbers(written)
        found = re.fullmatch(r"It was (minus )?(.+) then\.", re.sub(r"(?<!Celsiu)(?<!minu)(?<!wa)s\b", "", spoken))
        assert found and bool(found[1]) == bool(sign), (written, spoken)
        large, small = re.fullmatch(rf"(?:(.+) {unit})?(?: and )?(?:(.+) cent)?", found[2]).groups("zero")
        assert value_of(large) + value_of(small) / 100 == value, (written, spoken)


def test_any_run_of_digits_and_signs_keeps_them():
    """Zeros are not counted, as "4:00 pm" rightly has none, and a date may change the order."""
    random = Random(2)
    for _ in range(2500):
        numbers = (
            str(random.randrange(10 ** random.choice([1, 1, 2, 2, 3, 4, 6]))) for _ in range(random.randint(1, 4))
        )
        written = "Say " + "".join("".join(random.choices(PIECES, k=random.choice([1, 1, 2]))) + n for n in numbers)
        written += random.choice(PIECES) + " now"
        sentence = english.read(LinkedText.of(written))
        spoken = sentence.text
        words = re.findall("[A-Za-z]+", spoken)
        heard = Counter("".join(str(STANDS_FOR.get(word, "")) for word in words).replace("0", ""))
        surplus = Counter(re.findall("[1-9]", written))
        surplus.subtract(heard)
        seconds = len(re.findall(r"\bseconds?\b", spoken))  # an ordinal or a unit
        assert 0 <= surplus.pop("2", 0) <= seconds and not any(surplus.values()), (written, spoken)
        assert not re.search(r"\d", spoken), (written, spoken)
        for sign, said in {"%": "%|percent", "$": r"\$|dollar|\bcent", "€": "€|euro|\\bcent", "+": r"\+|plus"}.items():
            assert sign not in written or re.search(said, spoken), (written, spoken)
        for sign, said in {"%": "percent", "$": "dollar", "€": "euro", "+": "plus", "kg": "kilogram"}.items():
            assert sign in written or said not in spoken, (written, spoken)
        assert spoken.count("kg") + spoken.count("kilogram") == written.count("kg"), (written, spoken)
        assert spoken.count("minus") <= written.count("-") + written.count("–"), (written, spoken)
        assert "".join(word.spoken for word in sentence.words()) == spoken
