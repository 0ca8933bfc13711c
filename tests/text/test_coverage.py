from string import ascii_letters, ascii_lowercase, ascii_uppercase
from unicodedata import normalize

import pytest

from f5serve import InputError
from f5serve.core.settings import TOKENIZERS
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.normaliser import Normaliser

VIETNAMESE = ascii_lowercase + "ôđàộ"


def read(vocabulary, text):
    return "".join(vocabulary.tokens[index] for index in vocabulary.encode(vocabulary.plain(text)))


@pytest.mark.parametrize("mode", TOKENIZERS)
@pytest.mark.parametrize(
    ("letters", "text", "expected"),
    [
        (VIETNAMESE, "Tôi đi Hà Nội.", "tôi đi hà nội."),
        (VIETNAMESE, normalize("NFD", "TÔI ĐI HÀ NỘI."), "tôi đi hà nội."),
        (ascii_uppercase, "Straße", "STRASSE"),
        (ascii_letters, "Straße", "Strasse"),
        (ascii_lowercase + "ß", "GROẞ", "groß"),
        (ascii_lowercase + "ı", "İZMİR", "izmir"),
        (ascii_letters, "ﬁne oﬃce", "fine office"),
        (ascii_letters + "12", "Ｗｉｆｉ １２", "Wifi 12"),
        (ascii_lowercase, "ＷＩＦＩ", "wifi"),
        ("οδσς", "ΣΟΔΟΣ", "σοδος"),
        ("ガスカ", "ｶﾞｽ", "ガス"),
        ("e\u0301", "Éé", "e\u0301e\u0301"),
        (ascii_letters, "Éclair", "Eclair"),
        ("ёеж", "Ё\u0301ж", "ёж"),
    ],
)
def test_an_unknown_letter_has_a_stand_in_and_counts_as_known(letters, text, expected, mode):
    vocabulary = Vocabulary(" ." + letters, mode)
    assert set(expected) <= set(vocabulary.tokens)
    assert read(vocabulary, text) == read(vocabulary, expected)
    assert mode != "char" or read(vocabulary, text) == expected
    Normaliser(alphabet=vocabulary.alphabet).check(text, "none")


def test_known_letters_and_all_signs_stay_as_they_are():
    assert read(Vocabulary(" Aaﬁfißs102?", "char"), "Aaﬁß10²？") == "Aaﬁß10  "


def test_letters_with_no_stand_in_are_still_refused():
    with pytest.raises(InputError, match=r"lacks Д а\."):
        Vocabulary(" abc").speakable("Да A")


def test_a_char_model_knows_only_its_own_chinese_characters():
    with pytest.raises(InputError, match="lacks 你 好"):
        Vocabulary(" 一", "char").speakable("一你好")
