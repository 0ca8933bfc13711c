from string import ascii_letters

import pytest

from f5serve.text.normaliser import Normaliser

ENGLISH_ONLY = Normaliser("auto", {"да": "dah", "theta": "θ"}, ascii_letters)


@pytest.mark.parametrize(
    ("text", "dropped"),
    [
        ("The angle α is twice β, and α grows.", "αβ"),
        ("A naïve café, cafe\u0301 and ﬁsh.", ""),  # these have stand-ins
        ("She said да and left.", ""),
        ("The angle theta is small.", "θ"),
        ("See [the page](http://a.b/страница) <!-- тут --> now.", ""),
        ("The angle &alpha; is small.", "α"),
        ("It is 47 cm² wide.", ""),
    ],
)
def test_the_letters_that_would_be_lost_are_named_and_no_others(text, dropped):
    assert ENGLISH_ONLY.dropped(text, None) == list(dropped)


def test_digits_count_where_they_are_not_spelt_out():
    assert ENGLISH_ONLY.dropped("Wir haben 47 davon.", "de") == ["4", "7"]


def test_a_warning_names_a_bounded_number_and_needs_an_alphabet():
    text = " ".join(f"Say {chr(0x4E00 + number)} again." for number in range(100))
    assert len(ENGLISH_ONLY.dropped(text, None)) == 32
    assert Normaliser().dropped(text, None) == []
