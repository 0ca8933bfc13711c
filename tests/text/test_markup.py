import random
import re
import subprocess
import sys
import textwrap

import pytest

from f5serve import InputError
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.feed import Signal
from f5serve.text.markup.reader import REACH
from f5serve.text.paragraphs import paragraph_parts, paragraphs
from f5serve.text.tags import Pause, Tag, VoiceChange
from tests.support.texts import passage
from tests.text.test_work import calls, filled

PAGE = """<!DOCTYPE html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <title>Tab</title>
    <style>p > a { color: red }</style>
  </head>
  <body>
    <script>if (a < b) document.write("<p>No</p>")</script>
    <h1>The <em>ferry</em></h1>
    <p>
      It left
      <a href="/a?b=1&c=2"
         title="a > b">
        early
      </a>

      today.<sup class="reference"><a href="#n1">[1]</a></sup>
    </p>
    <div hidden><div>Secret</div> too</div>
    <ol start="3">
      <li><p>Tea</p>
      <li>Milk <ul><li>cold</li></ul></li>
      <li>Bread</li>
    </ol>
    <table>
      <tr><th>Name</th> <th>Age</th></tr>
      <tr>
        <td><p>Ann</p></td>

        <td></td><td>34</td>
      </tr>
    </table>
    <my-note>Bye<img src="a.png" alt="A boat">.</my-note>
  </body>
</html>
"""
# Paragraphs are divided by ¶, and § marks a section.
READINGS = {
    PAGE: "§The ferry¶§It left early today.¶3. Tea¶4. Milk¶cold¶5. Bread¶Name, Age¶Ann, 34¶Bye.",
    "---\ntitle: A\ntags:\n  - b\n\n# c\n---\nText": "Text",
    '\ufeff+++\r\ntitle = "A"\r\n[extra]\r\nb = 1\r\n+++\r\nText': "Text",
    "---\nIt was late.\n\nWe left.\n\n---\nEnd": "§It was late.¶We left.¶§End",
    "---\nAnn: Hello\nBob: Hi\n---\nEnd": "§Ann: Hello Bob: Hi¶§End",
    "---\ntitle: never closed": "§title: never closed",
    "One <!-- a\n\nb [pause:99s] -->, two\n<!-- c -->\nthree": "One, two three",
    f"A<!--{passage(900)}-->.": "A.",
    "It <!-- is never closed": "It <!-- is never closed",
    "True[^1], I say [^note].\n\n[^1]: Mostly.\n[^note]: Ask": "True, I say.¶Mostly.¶Ask",
    "Smith<sup>2</sup> said so.<sup>1,3</sup> It<sup>[a]</sup> is.<sup>4</sup>": "Smith said so. It is.",
    "5 m<sup>2</sup>, 10<sup>-3</sup>, <i>x</i><sup>n</sup>, 1<sup>st</sup>": "5 m², 10⁻³, x^n, 1st",
    "H<sub>2</sub>O, <sup>14</sup>C, <sup>1</sup>/<sub>2</sub>": "H2O, 14C, 1/2",
    "See ![a boat](a.png 'Boat'). [![b](c.svg)](http://d.e) Wow![this](/f)": "See. Wow!this",
    f"A ![b](data:image/png;base64,{'A' * 5_000}) <img src='data:{'A' * 5_000}'> c": "A c",
    '[One](http://a.b/c_(d) "T"), [*two*][2] and [three][].\n\n[2]: http://a.b "T"\n[//]: # (c)': "One, two and three.",
    "[Four][d].\n\n[d]:\n  http://a.b": "Four.",
    f"<i>{passage(200)}</i>": passage(200),
    "<html><p>`a</p><p>b` \\<i>c</i></p>": "a¶b \\c",
    "Ages\n| Name | Age |\n|:--|--:|\n| **Ann** | 34 |\n| a\\|b. | `c|d` |\nEnd": "Ages¶Name, Age¶Ann, 34¶a|b. c|d¶End",
    "a | b\n--- | ---\n1 | 2\n\nc | d": "a, b¶1, 2¶c | d",
    "Do this\n1. Wash\n   it\n2. Dry": "Do this¶1. Wash it¶2. Dry",
    "Follow along.\n1) Wash": "Follow along.¶1) Wash",
    "Shopping\n- milk\n- eggs\n\n**Also:**\n* tea": "Shopping¶milk¶eggs¶Also:¶tea",
    "Fish &amp; chips&nbsp;&#8212; it&#146;s &lt;b&gt; &amp;amp; &#42;a&#42;": "Fish & chips — it’s <b> &amp; *a*",
    "<think>\nHm.\n\n[voice:a]\n</think>\nYes. <Thinking>No</Thinking>Go": "Yes. Go",
    "<reasoning>It was cut off": "",
    "Hi.\n<script> tags run code.": "Hi. <script> tags run code.",
    '<?xml version="1.0"?><speak>Hi <prosody rate="slow">you</prosody></speak>': "Hi you",
    '<answer>A<span style="display: none">b</span><br>c<br><br>d</answer>': "A c¶d",
    "<head><title>A</title><body>B": "B",
    "A\n\nTitle\n=====\nB\n\n## C# ##\nD\n* * *\nE<hr>F": "A¶§Title¶§B¶§C#¶§D¶§E¶§F",
    "> One\n> > two\n>\n> - three": "One two¶three",
    "Run\n```c++ title=a\nf(*a, *b*) <b>[x](y)</b>\n---\n# c\n```\n*it*": "Run¶f(*a, *b*) <b>[x](y)</b>¶c¶it",
    "```Not a fence at all\n\n~~~\n\n_so_": "Not a fence at all¶§so",
    "`<br>`, `[pause:1s]`, <code>[pause:1s] *a*</code>, \\[pause:1s]": "<br>, [pause:1s], [pause:1s] *a*, [pause:1s]",
    "<think>\n```\nodd\n</think>Yes": "Yes",
    "Hi <!-- a\n- b `c\n\n`d --> e`": "Hi e",
    "Sum:\na | b\n--|--\n1 | 2 | extra": "Sum: a, b¶1, 2, extra",
    "Steps:\n    1. a\n       • b\n    1. c\n\n- ```sh\n  *d*\n\n  e\n  ```\n*f*": "Steps:¶1. a¶b¶1. c¶*d*¶e¶f",
    "x<sup><a href='#n'>2</a></sup>, [a[^1]](b), <tool_call>c</tool_call>": "x, a, c",
    "<html><pre>a\n\nb</pre><![c d]>e": "a¶b¶e",
    '[a]: http://b.c\n"Go."': '"Go."',
    "> ```\n> *a*\n> b\n> ```\n*c*": "*a* b¶c",
    '<pre><code class="js">`a<span class="b">*c*</span>`</code></pre>': "a*c*",
    "A co\n-\nop": "A co - op",
    "***A** b*, _c **d**_, ~~e~~, *2*3*, **“好”**的, **cut": "A b, c d, e, 2*3, “好”的, cut",
    "\\*a\\* b\\_c\n\n1\\. d\n\n\\# e": "*a* b_c¶1. d¶# e",
}
STRAYS = [
    "a < b and c > d", "x<y", "if x<b and c>d", "2 * 3", "2*3*4", "a*b + c*d", "x**2", "snake_case_name", "_private",
    "List<String>", "Map<K, V>", "<your name>", "Put <address> here", "Use the <script> or <div> tag", "I <3 you",
    "[sic]", "a[i][j]", "[1][2]", "[INFO][main]", "calls[0](event)", "[it](he said)", "[^a-z]", "[pause]", "[Ann]: Yes",
    "AT&T", "R&D; a=1&copy=2", "C:\\dir\\*", "\\\\host\\_a", "/usr/*/bin/*", "*.txt or *.md", "Free*",
    "<jo@example.com>", "<http://a.b/>", "|x| is 2", "<break room>", "[voice: never closed",
]  # fmt: skip
TAGGED = {
    "A[pause:1.5s]b [ PAUSE : 500 ms ].": "A{1.5} b{0.5}.",
    "[pause:10s]": "{10.0}",
    """<break time="1.5s"/><BREAK TIME = '250MS' ></break>< break time=2s/>""": "{1.5}{0.25}{2.0}",
    'A <break/> b <break strength="x-strong"> c<break>': "A{0.5} b{1.2} c{0.5}",
    "[voice: *a*_b_ 李 ](quietly) Hi": "{*a*_b_ 李}(quietly) Hi",
    "A\n\n[pause:1s]\n\n[voice:b] # C": "A¶{1.0}{b}§C¶§",
    "*A [pause:1s] b* [c [voice:d]](e) ![f [pause:2s]](g)": "A{1.0} b c{d}",
    "“[voice:a]Go.”": "{a}“Go.”",
}


def shown(pieces):
    names = {Signal.END: "¶", Signal.SECTION: "§", Signal.WAIT: ""}
    parts = (
        f"{{{next(iter(vars(part).values()))}}}" if isinstance(part, Tag) else names.get(part, part)
        for part in paragraph_parts(pieces)
    )
    return re.sub("§+", "§", "".join(parts)).removesuffix("¶")


def arriving(text, sizes=lambda: 1):
    at = 0
    while at < len(text):
        yield text[at : (at := at + sizes())]
        yield Signal.WAIT


def before_the_end(text):
    """What has been given when the last of `text` has arrived, and more is awaited."""
    given, waits = [], 0
    for part in paragraph_parts(arriving(text)):
        if (waits := waits + (part is Signal.WAIT)) == len(text):
            return given
        if part is not Signal.WAIT:
            given.append(part)
    raise AssertionError("a WAIT was lost")


def short(value):
    return ascii(value)[:30]


@pytest.mark.parametrize(("written", "read"), (READINGS | TAGGED).items(), ids=short)
def test_markup_is_read_as_a_reader_would(written, read):
    assert shown([written]) == read
    assert outcome(arriving(written)) == outcome([written])


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_mark_stays_text(stray):
    for text in (stray, f"So {stray} it is."):
        assert list(paragraphs(text)) == [text]


@pytest.mark.parametrize("indent", ["", "    ", "\t"])
def test_wrapping_makes_no_list(indent):
    text = "We met - as we had in 1887. It was in room 1. Then - at last - came chapter 2. So 3 + 4 * 5 was left."
    for width in range(20, 90):
        assert list(paragraphs(textwrap.indent(textwrap.fill(text, width), indent))) == [text]


def test_paragraphs_have_only_the_words():
    assert list(paragraphs("# A\n[pause:1s]\n\nOne[voice:b]two [pause:1s], three")) == ["A", "One two, three"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[pause:10.1s]", "10.1 s, and the limit is 10 s"),
        ('<break time="11000ms"/>', "11 s, and the limit is 10 s"),
        ("[pause:soon]", "not 'soon', and the limit is 10 s"),
        ("[pause:-1s]", "not '-1s'"),
        ("[pause:nan]", "not 'nan'"),
        ('<break time=""/>', "needs a length"),
        ('<break strength="huge"/>', "one of none, .* not 'huge'"),
        ('<break length="1s"/>', "time or strength, not 'length'"),
        ("[voice: ]", "an empty name"),
        (f"[voice:{'é' * 101}]", "101 characters, and the limit is 1 to 100"),
    ],
    ids=short,
)
def test_a_bad_tag_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        list(paragraphs(f"Hello {text}"))


PARTS = [
    *(part for text in (*READINGS, *TAGGED) if len(text) < 2_000 for part in re.findall(r"[^ \n]+[ \n]*", text)),
    *STRAYS, *"*_`[]()<>!&|\\#-\n\n\n\f\r  \u3000\u200b好🎉\ufdd0", "\n\n", "\x1b[1m", "\n```\n", "\n|-|\n", "\n- ",
    "\n1. ", "[pause:1s]", "[voice:a]", "<break/>", "</sup>", "-->", "word " * 99,
]  # fmt: skip


def outcome(pieces):
    try:
        return shown(pieces).replace("§", "").removesuffix("¶")
    except InputError as error:
        return error.args


def test_any_division_gives_the_same_words_and_tags():
    source = random.Random(0)
    for _ in range(500):
        text = "".join(source.choices(PARTS, k=source.randint(1, 30)))
        whole = outcome([text])
        assert outcome(arriving(text, lambda: source.choice([1, 1, 1, 2, 5, 30]))) == whole, text
        if isinstance(whole, str):
            assert not re.search("[\ufdd0-\ufdef\n]|  |^ | ¶", whole), text


@pytest.mark.parametrize(
    "start",
    ["**A** b", "*A* b", "[A](http://b.c) d", "`A`", "<b>A</b>", "<p>A", "A:\n- b\n- c", "# A\nb",
     "<!-- a -->", STRAYS[0], *STRAYS[3:8],
     "[sic]", "AT&T", "List<String>", "<your name>"],
)  # fmt: skip
def test_what_follows_closed_markup_comes_at_once(start):
    given = before_the_end(f"{start} and so we left. We must go")
    assert "".join(part for part in given if isinstance(part, str)).endswith("we left. We must go")


def test_a_tag_comes_at_once():
    assert before_the_end("[voice:a]A. [pause:1s]") == [VoiceChange("a"), "A", ".", Pause(1)]


@pytest.mark.parametrize("mark", ["*a", "_a", "[a", "`a", "a |", "x<y", '<a b="', "[voice:"])
def test_an_unclosed_mark_holds_back_only_its_paragraph(mark):
    given = before_the_end(f"So {mark} we go.\n\nAnd on")
    assert "".join(part for part in given if isinstance(part, str)) == f"So {mark} we go.And on".replace("`", "")


def test_a_bare_tag_holds_back_only_so_much():
    text = f"So <b> {filled('we go ', REACH + 10)}on"
    assert "".join(before_the_end(text)) == text


@pytest.mark.parametrize(
    ("start", "unit", "read"),
    [
        ("", "Some *soft\nwords* and [a link](http://a.b). ", "Some soft words and a link. "),
        ("", "今天天气很好", "今天天气很好"),
        ("", "- An [item](http://a.b) of\n  ours\n", "An item of ours¶"),
        ("|||\n|-|-|\n", "| A row of words | **b** |\n", "A row of words, b¶"),
        ("```\n", "x = *a* + [b](c)\n", "x = *a* + [b](c) "),
        ("", '<p class="a b">Some words</p>', "Some words¶"),
    ],
    ids=short,
)
def test_a_long_block_is_read_like_a_short_one(start, unit, read):
    times = 7_000 // len(unit)
    text = start + unit * times
    assert shown([text]) == shown(arriving(text, lambda: 97)) == (read * times).rstrip("¶ ")


HOSTILE = ["[", "*a ", "*a* ", "> ", "<", "[a](", "<div>", "<div hidden>", "<a b='", "a<!--", "`a ", "|", ".[pause:0s]"]


@pytest.mark.parametrize("unit", HOSTILE)
def test_hostile_text_loses_no_words_and_takes_calls_in_step_with_its_length(unit):
    def cost(size):
        text = f"{unit * (size // len(unit))}'> end"
        assert list(paragraphs(text))[-1].endswith("end")
        return calls(lambda: list(paragraphs(text)))

    assert cost(4_000) < 5 * cost(1_000)


@pytest.mark.parametrize(("opening", "closing"), [("[", "](a)"), ("*a _", "_ b*"), ("<b>", "</b>"), ("- > ", "")])
def test_deep_nesting_loses_no_words(opening, closing):
    assert "word" in "".join(paragraphs(opening * 100 + "word" + closing * 100))


def test_the_first_paragraph_comes_without_reading_the_rest():
    def cost(size):
        text = filled("A *b* [c](d) <i>e</i>.\n\n", size)
        return calls(lambda: next(paragraphs(text)))

    cost(100)
    assert cost(200_000) < 1.1 * cost(2_000)


def test_long_work_comes_in_steps():
    text = f"<!--{'a ' * 10_000}-->[pause:1s]"
    assert list(paragraph_parts([text])).count("") > 10


def test_a_transcript_is_parsed_and_a_chunk_is_not_parsed_again():
    vocabulary = Vocabulary(" abc")
    assert vocabulary.speakable("- *a* **b** [c](d)\n# a") == "- a b c # a"
    assert vocabulary.plain("*a* [b](c) &amp;") == "*a* [b](c) &amp;"


@pytest.mark.slow
def test_plain_prose_needs_no_markdown_parser():
    code = "import sys, f5serve.text.paragraphs as p; list(p.paragraphs('Hi!')); sys.exit('markdown_it' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("markup", ['<break time="1s"/>', "[voice:Linda B]", "[](http://a.b 'One. Two')"])
def test_a_long_paragraph_is_not_cut_inside_a_tag_or_link(markup):
    for length in range(2_370, 2_830, 5):
        text = f"{'word ' * (length // 5)}{markup} end"
        assert set(" ".join(paragraphs(text)).split()) == {"word", "end"}


@pytest.mark.parametrize("space", ["\xa0", "\u2009", "\u202f", "&nbsp;"])
def test_a_fixed_space_still_groups_digits_and_is_plain_elsewhere(space):
    assert list(paragraphs(f"It{space}is 12{space}500{space}now.")) == ["It is 12\u202f500 now."]
