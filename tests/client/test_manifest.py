import csv
import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from f5serve.client.manifest import COLUMNS, Utterance, file_stem, read_manifest
from f5serve.core.errors import InputError

CLEAN = "one|It says this.|wavs/a.wav|Café first.\ntwo|And this.|wavs/a.wav|Second.\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "wavs").mkdir()
    (tmp_path / "wavs/a.wav").touch()

    def read(content, encoding="utf-8"):
        (tmp_path / "meta.lst").write_bytes(content.encode(encoding))
        return read_manifest(tmp_path / "meta.lst")

    return read


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN, "utf-8-sig"),
        (CLEAN, "cp1252"),
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.strip(), "utf-8"),
        ("\n" + CLEAN.replace("\n", "\n \t\n"), "utf-8"),
        (CLEAN.replace("|", " \t| "), "utf-8"),
        (CLEAN.replace("\n", "|truth/b.wav\n"), "utf-8"),
        (CLEAN.replace("\n", "|\n"), "utf-8"),
        (CLEAN.replace("/", "\\"), "utf-8"),
        (CLEAN.replace("one", "out/one.wav"), "utf-8"),
        ("utt|prompt_text|prompt_wav|gt_text\n" + CLEAN, "utf-8"),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(read, tmp_path, content, encoding):
    audio = tmp_path / "wavs/a.wav"
    assert read(content, encoding) == [
        Utterance("one", "It says this.", audio, "Café first."),
        Utterance("two", "And this.", audio, "Second."),
    ]


ROWS = [["one", "Yes, this; and that.", "wavs/a.wav", '"Go," she said.'], ["two", "Hi.", "wavs/a.wav", "Second."]]


def saved(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def texts(utterances):
    return [[each.id, each.prompt_text, "wavs/a.wav", each.text] for each in utterances]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("delimiter", "|\t,;")
@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [COLUMNS, *ROWS],
        [[*row, "", ""] for row in ([""] * 4, COLUMNS, *ROWS, [""] * 4)],
        [["Notes", *COLUMNS[::-1]], *(["checked", *row[::-1]] for row in ROWS)],
    ],
)
def test_a_manifest_from_a_spreadsheet_reads_like_a_clean_one(read, rows, delimiter, quoting):
    content = saved(rows, delimiter=delimiter, quoting=quoting)
    assert texts(read(content)) == texts(read(f"sep={delimiter}\r\n{content}")) == ROWS


@pytest.mark.parametrize("padding", [[], ["", ""]])
def test_a_spreadsheet_may_hold_each_line_in_one_cell(read, padding):
    assert texts(read(saved([["|".join(row), *padding] for row in (COLUMNS, *ROWS)]))) == ROWS


def test_a_quoted_cell_may_hold_bars_and_line_ends(read):
    rows = [["one", "Hi.", "wavs/a.wav", "First\nsecond."], ["two", "Hi.", "wavs/a.wav", "Either|or."]]
    assert texts(read(saved(rows, delimiter="|"))) == rows
    with pytest.raises(InputError, match="line 4: gt_text is empty"):
        read(saved([*rows, ["three", "Hi.", "wavs/a.wav", ""]], delimiter="|"))


TYPED = ['"Hello, you."', '"Go," she said.', '"Unclosed', 'closed."', 'A 12" disc', '"He said "no""', '""', "Well,"]


@pytest.mark.parametrize("first", TYPED)
def test_typed_quotation_marks_are_text(read, first):
    for other in TYPED:
        for prompt in ("Hi.", first):
            rows = [["one", prompt, "wavs/a.wav", first], ["two", prompt, "wavs/a.wav", other]]
            assert texts(read("\n".join(map("|".join, rows)))) == rows


def test_an_encoding_may_be_given(read, tmp_path):
    read("one|Hi.|wavs/a.wav|Żal.", "cp1250")
    assert read_manifest(tmp_path / "meta.lst", encoding="cp1250")[0].text == "Żal."


def test_an_absolute_path_stands(read, tmp_path):
    assert read(f"one|Hi.|{tmp_path}/wavs/a.wav|Hello.")[0].prompt_audio == tmp_path / "wavs/a.wav"


def test_ids_with_dots_stay_apart(read):
    assert [each.id for each in read("1.1|Hi.|wavs/a.wav|A.\n1.2|Hi.|wavs/a.wav|B.")] == ["1.1", "1.2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("three|Hi.|wavs/a.wav", "found 3 field"),
        ("three|Hi.|wavs/a.wav|either|or", r"holds '\|', quote its cell"),
        ("three|Hi.|wavs/a.wav| ", "gt_text is empty"),
        ("three|Hi.|wavs/b.wav|Hello.", "no audio file 'wavs/b.wav'"),
        (f"three|wavs/a.wav|{'Swapped columns. ' * 30}|Hello.", "no audio file"),
        ("TWO|Hi.|wavs/a.wav|Hello.", "already used on line 2"),
        ("..|Hi.|wavs/a.wav|Hello.", "cannot name a file"),
        (f"{'x' * 201}|Hi.|wavs/a.wav|Hello.", "longer than 200 bytes"),
        ("1-2-3\t4.0\tOnly the prompt.", "6 tab-separated fields"),
    ],
)
def test_a_bad_line_is_named_by_number(read, line, message):
    with pytest.raises(InputError, match=f"meta.lst, line 4: .*{message}"):
        read(f"{CLEAN}\n{line}\n".replace("\n", "\r\n"))


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("above", ["", "utt,prompt_text,prompt_wav,gt_text\n", 'one,"Yes, this.",wavs/a.wav,Go.\n'])
@pytest.mark.parametrize(
    "line",
    [
        "two,Hi.,wavs/a.wav,Well, go.",
        "two,Hi.,wavs/a.wav,Red, white, and blue.",
        "two,Yes, this.,wavs/a.wav,Go.",
        'two,Hi.,wavs/a.wav,"Go," she said.',
    ],
)
def test_a_delimiter_in_an_unquoted_cell_is_named_with_its_line_and_the_remedy(read, line, above, delimiter):
    with pytest.raises(InputError, match=f"line {2 if above else 1}: [^|]*holds '{delimiter}', quote its cell"):
        read((above + line).replace(",", delimiter))


def test_a_header_with_other_names_is_told_the_right_ones(read):
    with pytest.raises(InputError, match="line 1: a header must name the columns utt, prompt_text, prompt_wav"):
        read("Name,Transcript,Audio,Text\none,Hi.,wavs/a.wav,Go.\n")


def test_an_empty_manifest_is_refused(read):
    with pytest.raises(InputError, match="has no entries"):
        read("\n\n")


def test_a_librispeech_pc_list_finds_its_prompts_under_the_audio_root(tmp_path):
    prompt = tmp_path / "test-clean/4992/41806/4992-41806-0009.flac"
    prompt.parent.mkdir(parents=True)
    prompt.touch()
    (tmp_path / "pc.lst").write_text("4992-41806-0009\t4.355\tThe prompt.\t4992-23283-0000\t6.645\tThe target.\r\n")
    assert read_manifest(tmp_path / "pc.lst", tmp_path / "test-clean") == [
        Utterance("4992-23283-0000", "The prompt.", prompt, "The target.")
    ]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "~", "a", " ", ".wav", "\0", "é"]), max_size=8))
def test_no_id_leaves_the_output_folder(parts):
    try:
        stem = file_stem("".join(parts))
    except InputError:
        return
    assert (Path("/out") / f"{stem}.wav").parent == Path("/out")
    assert stem.strip(".")
    assert not set(stem) & set("\\:\0")
