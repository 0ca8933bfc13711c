from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from f5serve import InputError
from f5serve.bench.upstream import import_upstream
from f5serve.families.f5 import pinyin
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.prompt import join_prompt
from tests.support.texts import prose, quick


@pytest.fixture(scope="module")
def stock():
    tokens = (files("f5_tts") / "infer/examples/vocab.txt").read_text(encoding="utf-8").removesuffix("\n")
    return Vocabulary(tokens.split("\n"))


def upstream_ids(text, vocabulary):
    utils = import_upstream("f5_tts.model.utils")
    ids = {token: index for index, token in enumerate(vocabulary.tokens)}
    return utils.list_str_to_idx(utils.convert_char_to_pinyin([text]), ids)[0].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "Tänään",
        "Größe",
        "Füße und Müller",
        "ναι",
        "我用iPhone 15拍了一张照片，very nice！",
        "“It’s fine,” she said; ‘really’.",
        "银行行长不是一个人，你好。",
        "こんにちは、世界。안녕하세요",
        "Привет, мир: it's 12.50%",
        "Some call me nature.  Hello-world (again)…",
    ],
)
def test_token_ids_are_upstreams(stock, text):
    ids = stock.encode(text)
    assert ids == upstream_ids(text, stock)
    assert any(ids)


@quick
@given(text=prose | st.text("ab Z9.,;:'“’äßν你好不一行，。の", min_size=1))
def test_token_ids_are_upstreams_for_any_mix_of_scripts(stock, text):
    assert stock.encode(text) == upstream_ids(text, stock)


@quick
@given(text=st.text(st.characters(codec="utf-8")))
def test_any_text_has_ids(stock, text):
    assert len(stock.encode(text)) >= len(text)


@pytest.mark.parametrize(
    ("text", "spelt"),
    [
        ("ναι", " ν α ι"),
        ("Füße, Việt; “ok”", 'Füße, Vi ệt, "ok"'),
        ("こんにちは、世界。", " こ ん に ち は、 shi4 jie4。"),
        ("你好啊（T恤）…", " ni2 hao3 a （T xu4 ）…"),
        ("well-known www.a.com v1.2.3 C++", "well- known www.a. com v1.2.3 C++"),
    ],
)
def test_legacy_tokens_are_upstreams_until_december_2024(text, spelt):
    """The expected values are from `convert_char_to_pinyin` before upstream's commit 6a3659d, with jieba 0.42.1."""
    assert "".join(pinyin.spell_legacy(text)) == spelt


def test_char_mode_respells_nothing():
    assert Vocabulary([" ", "a", "ü", "好", ";"], "char").encode("aüaa好;?") == [1, 2, 1, 1, 3, 4, 0]


@pytest.mark.parametrize(
    ("transcript", "joined"),
    [
        ("others call me mother nature", "others call me mother nature.  Hello"),
        ("mother nature.", "mother nature.  Hello"),
        (" mother\nnature. \n", "mother nature.  Hello"),
        ("对，这就是我。", "对，这就是我。Hello"),
    ],
)
def test_a_transcript_is_closed_before_the_text(transcript, joined):
    assert join_prompt(transcript, "Hello") == joined


def test_accents_are_joined_only_for_a_model_that_lacks_them():
    assert Vocabulary([" ", "e", "é"]).plain("e\u0301") == "é"
    assert Vocabulary([" ", "e", "\u0301"]).plain("e\u0301") == "e\u0301"


def test_a_model_with_pinyin_knows_chinese_and_another_does_not(stock):
    assert stock.speakable("你好，世界 🙂") == "你好，世界"
    with pytest.raises(InputError, match="lacks 你 好"):
        Vocabulary(" abc").speakable("你好 a")
