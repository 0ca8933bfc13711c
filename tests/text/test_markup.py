import random
import re
import subprocess
import sys
import textwrap

import pytest

from f5serve import InputError
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.text.directions import read_directions
from f5serve.text.feed import Signal
from f5serve.text.markup.builder import REACH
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
    PAGE: "§The ferry¶§It left early today.¶3. Tea¶4. Milk¶cold¶5. Bread¶Name, Age¶Ann, blank, 34¶Bye.",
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
    "[Four][4], [five][d].\n\n[d]:\n  http://a.b": "Four, [five][d].",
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
    "a <dialog>x</dialog><datalist><option>x</datalist>b<dialog open>c</dialog>": "a b¶c",
    'a <i style="max-height:0px">x</i><i style="visibility:collapse">x</i><i style="max-height:0.9em">b</i>': "a b",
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
    "***A** b*, _c **d**_, ~~e~~ e, *2*3*, **“好”**的, **cut": "A b, c d, e, 2*3, “好”的, cut",
    "\\*a\\* b\\_c\n\n1\\. d\n\n\\# e": "*a* b_c¶1. d¶# e",
    # End tags that are left out
    "<ol><li>a<li hidden>x<ul><li>y<li>z</ul>x<li>b<li hidden>x</ol>c": "1. a¶2. b¶c",
    "<p hidden>x<p>a<div><p hidden>x<br>y</div>b\n<p hidden>x<h2>c</h2>": "a¶b¶§c¶§",
    "<table><tr><td>a<td hidden>x<td>b<tr hidden><td>x<tr><td>c<th hidden>x</table>d": "a, b¶c¶d",
    "<table><thead hidden><tr><td>x<tbody><tr><td hidden><table><tr><td>y</table>x<td>a</table>": "a",
    "<dl><dt hidden>x<dd>a<dd hidden>x</dl><select><option hidden>x<option>b</select>": "a¶b",
    "<ruby>漢<rt>kan<rp>)</ruby>字": "漢字",
    "<ul><li hidden>x<!-- <li> -->y<template><li></template>z<li>a</ul>": "a",
    "<div><span hidden>x</div><p>a<span hidden><p>y</p>z</span>": "a",
    "<html><p>a<p hidden>x\n\ny": "a",
    "a\n<p hidden>x <b>y</b>\n\nb": "a¶b",
    # Lists
    "<ol reversed><li>a<li>b<ol><li>c</ol><li hidden>x<li>d</ol>": "3. a¶2. b¶1. c¶1. d",
    '<ol reversed start="10"><li>a<li value="5">b<li>c</ol>': "10. a¶5. b¶4. c",
    '<ol type="a"><li>x<li>y</ol><ol type="A" start="26"><li>x<li>y</ol>': "a. x¶b. y¶Z. x¶AA. y",
    '<ol type="i" start="-1"><li>x</ol><ol style="list-style-type: upper-alpha"><li>y</ol>': "-1. x¶A. y",
    "<ol><!-- <li>x</li> --><li><span hidden>x</span>a</ol>": "1. a",
    # Cells and tasks
    "| | Free | Pro |\n|-|-|-|\n| Sync | ❌ | **✔️** |\n| Help | | ✓ |\n| Ads | ✗ (soon) | |\n| Logs | ❌ No | 🎉 |": (
        "Free, Pro¶Sync, no, yes¶Help, blank, yes¶Ads, no (soon)¶Logs, No"
    ),
    "a | b | c\n-|-|-\nd | | ✅\n\n✅ e\n\n| | f |\n|-|-|": "a, b, c¶d, blank, yes¶e¶f",
    "<table><tr><th>a<th><th>b<tr><td> </td><td></td><td><p>&#10003;</p></table>": "a, b¶blank, yes",
    "| 功能 | Free | Pro |\n|-|-|-|\n| 同步 | | ✅ |\n| API | ❌ | ✅ |": "功能, Free, Pro¶同步, 空白, 是¶API, 否, 是",
    "| きのう | Pro |\n|-|-|\n| API | ❌ |": "きのう, Pro¶API, いいえ",
    "| План | Free | Pro |\n|-|-|-|\n| API | ❌ | ✅ |": "План, Free, Pro¶API, −, +",
    "- [x] Buy milk\n- [ ] Call Ann\n  - [X] Dial": "Buy milk, done¶Call Ann¶Dial, done",
    "- [ ] Lock\n- [x] ~~Gas off~~": "Lock",
    "| a | b |\n|-|-|\n| 🟢 | ⚠️ |\n| ⭐⭐⭐ | ★☆ |\n| 🔴 Down | ❌ Nut free |": (
        "a, b¶green, warning¶3 stars, 1 star¶Down, no, Nut free"
    ),
    "<table><tr><td>a<td><input type=checkbox checked><td><input type=checkbox></table>": "a, yes, no",
    "<table><tr><td>12<br>450</table>7 \n<b>380</b>, 1\n000": "12, 450¶7, 380, 1 000",
    "- [x] 买牛奶": "买牛奶, 已完成",
    '<ul><li><input type="checkbox" checked> a<li><input type="checkbox"> b</ul>': "a, done¶b",
    # Ticks among words
    "- ✅ Vegan\n- ❌ Nut free\n- ✅ Kosher": "Vegan¶no, Nut free¶yes, Kosher",
    "❌ Use HTTP\n✔️ Use HTTPS": "no, Use HTTP¶yes, Use HTTPS",
    "**Vegan:** ✅ \nKosher ✓\nNut free ✗.": "Vegan: yes, Kosher, yes, Nut free, no.",
    "✅ Back up all of your files\n❌ Don't wait\n❌ Share it": "Back up all of your files¶Don't wait¶no, Share it",
    "Soup: gluten-free ✓ dairy-free ✗": "Soup: gluten-free, yes, dairy-free, no",
    "Shares ▼ 3.4%, bonds ▲ 1%, gold ⬇️$5 ▼ 3 more": "Shares − 3.4%, bonds 1%, gold −$5 3 more",
    "✅ Done! It is booked ✅": "Done! It is booked",
    "❌ **Don't** press the ❌ key (❌) ❌❌, 3 ✖️ 4": "Don't press the key (no), no, 3 × 4",
    "❌ 使用明文": "否, 使用明文",
    # Formulas
    "<math><mi>v</mi><mo>=</mo><mn>3</mn><mi>t</mi></math>, <math><mn>5</mn><mi>kg</mi></math>": "v = 3t, 5 kg",
    "<msubsup><mo>∫</mo><mn>1</mn><mn>9</mn></msubsup> <mroot><mn>8</mn><mi>n</mi></mroot>": "∫(1 … 9) 8^(1/n)",
    'So <span class="mwe-math-mathml-inline" style="display: none;"><math><mi>E</mi></math></span>.': "So E.",
    "<math><mn>3</mn><mfrac><mn>1</mn><mn>2</mn></mfrac></math>, 4<math><mn>5</mn></math>": "3 1/2, 4 5",
    "<math><semantics><msup><mi>x</mi> <mn>2</mn></msup><annotation>x^2</annotation></semantics></math>.": "x².",
    "<mfrac><mrow><mo>−</mo><mi>b</mi><mo>+</mo><msqrt><mn>2</mn></msqrt></mrow><mn>4</mn></mfrac>": "(−b + √2)/4",
    "<msub><mn>10</mn><mn>2</mn></msub> <mroot><mn>8</mn><mn>3</mn></mroot>": "10 2 ³√8",
    "<msup><mn>2</mn><mrow><mi>n</mi><mo>*</mo><mn>3</mn><mo>*</mo><mi>k</mi></mrow></msup>": "2^(n * 3 * k)",
    "<mtable><mtr><mtd><mn>1</mn></mtd><mtd><mn>2</mn></mtd></mtr></mtable>": "1, 2",
    '<html><m:mfrac linethickness="0"><m:mn>5</m:mn><m:mn>2</m:mn></m:mfrac>': "5, 2",
    "|||\n-|-\na<mn>1|</mn>2": "a1, 2",
    "<annotation>A novel</annotation>": "A novel",
    "In 1953<sup>2</sup>, Lee (2001)<sup>3</sup> saw it<sup>4</sup>.": "In 1953, Lee (2001) saw it.",
    "1024<sup>2</sup>, n = 1500<sup>2</sup>, 101<sub>2</sub>": "1024², n = 1500², 101 2",
    "$19<sup>99</sup>, <b>$</b>1999<sup>00</sup>, $4.<sup>50</sup>, $5<sup>1</sup>": "$19⁹⁹, $1999⁰⁰, $4.50, $5",
    "$$\\frac{1}{2}$$, 3\\dfrac12, $\\frac{a+1}2$ or \\frac123": "1/2, 3 1/2, (a+1)/2 or 1/2 3",
    "$$\n\\frac{1}{2}\n$$ and $2\\frac12 + 3$, $x^2$": "1/2 and 2 1/2 + 3, x^2",
    "If $2x + 3 = 7$, $x$ is in $x = 2$.": "If 2x + 3 = 7, x is in x = 2.",
    "$$2+2=4$$ `\\frac12 $$a`": "2+2=4 \\frac12 $$a",
    # Struck-out text
    "~~$20~~ $15, <s>a</s> <del>b</del><ins>c</ins> <strike>d</strike>, ~~*e* f~~.": "$15, c,.",
    '<s>$20</s> $15 <span style="text-decoration: line-through">$9</span>': "$15",
    "原价~~20元~~15元，你好~~再见~~": "原价15元，你好再见",
    "So~~ we go~~ ~~cut": "So we go cut",
    '<speak><s>One</s> <s>two</s> <audio src="a.wav">three</audio></speak>': "One two three",
    "<s>One.</s> <s>Two</s>": "One. Two",
    # Other notations
    "`a ** b`, `__init__.py`, `~~c~~`, un**believ**able": "a ** b, __init__.py, ~~c~~, unbelievable",
    "It is 4</think>4": "It is 4¶4",
    "Yes【4:0†a_b.pdf】, so 【12†source】. 【1】【注】": "Yes, so. 【1】【注】",
    "> [!WARNING]\n> Hot": "Warning: Hot",
    "```\n>[!a]": ">[!a]",
    'a <iframe src="b">x</iframe><video controls loop><source src="c">x</video><canvas>x</canvas> b': "a b",
    '<p>a <audio src="b"><p>x</p>y</audio><object data="c">x</object><object>b</object>': "a b",
}
STRAYS = [
    "a < b and c > d", "x<y", "if x<b and c>d", "2 * 3", "2*3*4", "a*b + c*d", "x**2", "snake_case_name", "_private",
    "List<String>", "Map<K, V>", "<your name>", "Put <address> here", "Use the <script> or <div> tag", "I <3 you",
    "[sic]", "a[i][j]", "[1][2]", "[INFO][main]", "calls[0](event)", "[it](he said)", "[^a-z]", "[pause]", "[Ann]: Yes",
    "AT&T", "R&D; a=1&copy=2", "C:\\dir\\*", "\\\\host\\_a", "/usr/*/bin/*", "*.txt or *.md", "Free*",
    "<jo@example.com>", "<http://a.b/>", "|x| is 2", "<break room>", "[voice: never closed",
    "[Yes][No]", "[Verse 1][Chorus]", "[Smith][2020]", "D**n", "f*** off", "s**t and d**n", "x ** 2", "A__B", "1~~2",
    "$5 or $6", "$$ or $$$", "$HOME/$USER", "$5 in C:\\dir or 6$", "$a in C:\\dir is $5",
    "$PATH=/a:$B", "$5m + $3m = $8m",
    "Cost: $$", "$$$ each", "[pause for effect]", "[voice over]", "List<object>", "a <del>, <video> or <math> tag",
]  # fmt: skip
TAGGED = {
    "A[pause:1.5s]b [ PAUSE : 500 ms ].": "A{1.5} b{0.5}.",
    "A [pause 2s] b [Pause for 1.5 seconds][pause\n500 ms][pause=1][voice=c]": "A{2.0} b{1.5}{0.5}{1.0}{c}",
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
        ("[pause 30 seconds]", "30 s, and the limit is 10 s"),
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
     "[sic]", "AT&T", "List<String>", "<your name>", "$5", "[Yes]", "~~a~~ b", "D**n"],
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


def test_a_long_table_keeps_its_columns():
    text = "| a | b |\n|-|-|\n" + "|          | ✅ |\n" * 300
    assert shown([text]) == shown(arriving(text, lambda: 97)) == "a, b" + "¶blank, yes" * 300


def test_a_pause_with_no_colon_is_found_before_speaking():
    assert read_directions("A [pause 2s] b").pause_seconds == 2


HOSTILE = ["[", "*a ", "*a* ", "> ", "<", "[a](", "<div>", "<div hidden>", "<a b='", "a<!--", "`a ", "|", ".[pause:0s]"]
HOSTILE += ["~~a ", "<mrow>", "<ol reversed><li>", "\\frac{", "【1†", "<td>", "❌", "1\n"]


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
    assert vocabulary.speakable("~~a~~ b") == "a b"
    assert vocabulary.plain("*a* [b](c) &amp; __a__") == "*a* [b](c) &amp; __a__"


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
