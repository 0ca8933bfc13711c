import struct
import tracemalloc
from contextlib import suppress
from random import Random
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_STORED

import pytest

from f5serve import InputError
from f5serve.books.reading import read_book
from tests.support.epubs import epub_files, picture, spoken, write_epub, xhtml

PAGES = {"a.xhtml": "<h1>One</h1><p>It rained.</p>", "b.xhtml": "<h1>Two</h1><p>It stopped.</p>"}
CONTENTS = [("a.xhtml", "Rain"), ("b.xhtml", "Sun")]
CLEAN = [("Rain", "One", "It rained."), ("Sun", "Two", "It stopped.")]


@pytest.fixture
def read(tmp_path):
    return lambda files, name="book.epub": read_book(write_epub(tmp_path / name, files))


def changed(name, content):
    return epub_files(PAGES, CONTENTS) | {name: content}


def encryption(name, algorithm):
    return (
        '<encryption xmlns:enc="http://www.w3.org/2001/04/xmlenc#"><enc:EncryptedData>'
        f'<enc:EncryptionMethod Algorithm="{algorithm}"/><enc:CipherData><enc:CipherReference URI="{name}"/>'
        "</enc:CipherData></enc:EncryptedData></encryption>"
    )


@pytest.mark.parametrize("version", [2, 3])
def test_chapters_follow_the_table_of_contents(read, version):
    pages = {
        "cover.xhtml": '<img src="art.png" alt="The cover"/>',
        "title.xhtml": "<p>For Bo.</p>",
        "a.xhtml": '<h1>Part I</h1><div><h2>First<a id="x"/></h2><p>Rain.</p><h2 id="é">Second</h2><p>Wind.</p></div>',
        "answers.xhtml": "<p>Not in the reading order.</p>",
        "a2.xhtml": "<p>More wind.</p>",
        "plate.xhtml": '<img src="art.png"/>',
        "b.xhtml": "<p>Sun.</p>",
    }
    contents = [
        ("a.xhtml", "Part I", ("a.xhtml#x", "1 &amp; <i>so</i> on"), ("a.xhtml#%C3%A9", "2")),
        ("answers.xhtml", "Answers"),
        ("plate.xhtml", "Part II", ("plate.xhtml#gone", "3")),
    ]
    book = read(epub_files(pages, contents, version, picture(), non_linear=["answers.xhtml"]))
    assert (book.title, book.author, book.cover) == ("The Ferry", "Ann Lee", picture())
    assert spoken(book) == [
        ("The Ferry", "For Bo."),
        ("Part I", "Part I"),
        ("1 & so on", "First", "Rain."),
        ("2", "Second", "Wind.", "More wind."),
        ("3", "Sun."),
    ]


def test_with_no_table_of_contents_chapters_are_headings_or_else_files(read):
    assert spoken(read(epub_files(PAGES))) == [("One", "One", "It rained."), ("Two", "Two", "It stopped.")]
    bare = read(epub_files({"a.xhtml": "<p>Rain.</p>", "b.xhtml": "<p>Sun.</p>"}, metadata=""), "My book.epub")
    assert spoken(bare) == [("My book", "Rain."), ("My book 2", "Sun.")]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('<p>It was<a epub:type="noteref" href="#n">1</a> late.</p><aside epub:type="footnote">No.</aside>', None),
        ('<p>It was<a role="doc-noteref" href="#n">i</a> late.</p><ol role="doc-endnotes"><li>No.</li></ol>', None),
        (
            '<p>It was<a href="n.xhtml#n">[12]</a> late.<sup><a href="#n">b</a></sup></p><p class="footnote">No</p>',
            None,
        ),
        ('<p>It was late.<a href="#fn1" class="footnote-ref">1</a></p><div class="footnotes">No.</div>', None),
        ('<p>It <span epub:type="pagebreak" title="7"/>was <span class="pagenum">[Pg 8]</span>late.</p>', None),
        ('<p>It was la<span role="doc-pagebreak">9</span>te.</p><p hidden="">No.</p><script>x &lt; 1</script>', None),
        ('<p><img alt="I" src="i.png"/>t&nbsp;<i>w</i>as <![CDATA[late.]]></p>', None),
        ('<p epub:type="pagebreak">A whole page may lie inside its mark.</p>', "A whole page may lie inside its mark."),
        ('<p>See chapter <a href="b.xhtml#c">3</a>, 4 m<sup>2</sup>.</p>', "See chapter 3, 4 m²."),
        ("<p># 1 is &lt;b&gt;not&lt;/b&gt; *markup* &mdash; here</p>", "# 1 is <b>not</b> *markup* — here"),
        ("<p><ruby>山<rt>やま</rt></ruby>です。</p>", "山です。"),
    ],
)
def test_notes_and_page_numbers_are_not_spoken(read, body, words):
    assert spoken(read(epub_files({"a.xhtml": body}))) == [("The Ferry", words or "It was late.")]


def test_a_page_of_contents_is_not_spoken_unless_it_holds_the_story_too(read):
    links, guide = '<h1>Contents</h1><a href="a.xhtml">The first chapter</a>', '<reference type="toc" href="c.xhtml"/>'
    assert spoken(read(epub_files({"c.xhtml": links} | PAGES, CONTENTS, 2, guide=guide))) == CLEAN
    story = {"c.xhtml": f"{links}<p>Once upon a time there was a ferry.</p>"}
    assert "Once upon" in read(epub_files(story | PAGES, CONTENTS, 2, guide=guide)).text


def test_an_unpacked_book_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "book.epub").mkdir()
    with pytest.raises(InputError, match=r"it is a folder.* Zip the files inside it"):
        read_book(tmp_path / "book.epub")


def test_the_author_is_not_the_translator(read):
    older = '<dc:creator opf:role="trl">Cy</dc:creator><dc:creator opf:role="aut">Ann</dc:creator>'
    newer = '<dc:creator id="c">Di</dc:creator><meta refines="#c" property="role">ill</meta><dc:creator>Bo</dc:creator>'
    assert read(epub_files(PAGES, metadata=older + newer)).author == "Ann, Bo"


def test_files_as_other_programs_save_them_read_alike(read, tmp_path):
    page = xhtml(PAGES["a.xhtml"])
    older = '<!DOCTYPE html PUBLIC "-//W3C//DTD XHTML 1.1//EN" "xhtml11.dtd" [<!ENTITY nbsp "&#160;">]>'
    saved = [page.encode("utf-8-sig"), page.replace("UTF-8", "UTF-16").encode("utf-16"), f"\r\n{page}"]
    for content in (*saved, xhtml(PAGES["a.xhtml"].replace(" ", "&nbsp;"), older)):
        assert spoken(read(changed("OPS/a.xhtml", content))) == CLEAN
    files = epub_files(
        {"Caf%C3%A9%20A.xhtml": "", "b.xhtml": PAGES["b.xhtml"]}, [("Café A.xhtml", "Rain"), CONTENTS[1]]
    )
    assert spoken(read(files | {"OPS/cafe\u0301 a.xhtml": page}, "download.bin")) == CLEAN


def test_obfuscated_fonts_are_no_drm(read):
    fonts = encryption("OPS/font.otf", "http://www.idpf.org/2008/embedding")
    assert spoken(read(changed("META-INF/encryption.xml", fonts) | {"OPS/font.otf": b"\0" * 99})) == CLEAN


def test_a_file_of_rights_means_drm_only_if_a_page_is_scrambled(read):
    files = changed("rights.xml", "<kdrm/>")
    assert spoken(read(files)) == CLEAN
    with pytest.raises(InputError, match=r"encrypted \(DRM\)"):
        read(files | {"OPS/b.xhtml": Random(0).randbytes(99)})


def test_a_cover_that_audio_cannot_hold_is_a_warning(read, caplog):
    assert read(epub_files(PAGES, cover="<svg/>")).cover is None
    assert "not a JPEG or PNG" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("META-INF/encryption.xml", encryption("OPS/b.xhtml", "xmlenc#aes128-cbc"), r"encrypted \(DRM\)"),
        ("META-INF/container.xml", "<container/>", "damaged: .* names no package"),
        ("OPS/book.opf", "<package><spine><itemref idref='x'/></spine></package>", "damaged: .* lacks the page 'x'"),
        ("OPS/book.opf", "<package/>", "no words to speak"),
        ("OPS/b.xhtml", xhtml("<p>It sto")[:-14], "damaged: 'OPS/b.xhtml' is not valid XML.*line 1"),
        ("OPS/b.xhtml", '<?xml version="1.0" encoding="nonsense"?><a/>', "not valid XML"),
        ("OPS/b.xhtml", xhtml("&b;", '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]>'), "declares the XML entity"),
        ("OPS/b.xhtml", xhtml("<b>" * 300), "too large: .* 200 deep"),
        ("OPS/b.xhtml", " " * (16 * 2**20 + 1), "too large: .* the limit is 16 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_book_is_refused_with_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=rf"Cannot read the EPUB .*book\.epub: .*{cause}"):
        read(changed(name, content))


@pytest.mark.parametrize(
    ("limit", "cause"), [("archive.MAX_EPUB_BYTES", "its pages"), ("xml.MAX_EPUB_ELEMENTS", "elem")]
)
def test_small_parts_add_up_to_the_limits(read, monkeypatch, limit, cause):
    monkeypatch.setattr(f"f5serve.books.epub.{limit}", 3_000)
    with pytest.raises(InputError, match=f"too large: .*{cause}"):
        read(epub_files({"a.xhtml": "<b/>" * (3_000 if cause == "elem" else 300), "b.xhtml": "<b/>" * 300}))


def patched(path, offset, value):
    """Change a field of the last file's entry in the archive's directory."""
    data = bytearray(path.read_bytes())
    at = data.rindex(b"PK\x01\x02") + offset
    data[at : at + len(value)] = value
    path.write_bytes(data)
    return path


def test_a_bomb_that_lies_about_its_size_is_not_unpacked(tmp_path):
    path = write_epub(tmp_path / "a.epub", changed("OPS/book.opf", b" " * 2**25))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"damaged: 'OPS/book\.opf' cannot be unpacked"):
            read_book(patched(path, 24, struct.pack("<I", 1_000)))
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_password_or_a_compression_with_no_limit_is_refused(tmp_path):
    with pytest.raises(InputError, match="encrypted with a password"):
        read_book(patched(write_epub(tmp_path / "a.epub", epub_files(PAGES)), 8, b"\1"))
    with pytest.raises(InputError, match="compressed in a way that EPUB does not allow"):
        read_book(write_epub(tmp_path / "a.epub", epub_files(PAGES), ZIP_BZIP2))


def test_nothing_outside_the_book_is_read_or_written(read, tmp_path):
    (secret := tmp_path / "secret.xhtml").write_text(xhtml("<p>Secret</p>"))
    (dtd := tmp_path / "secret.dtd").write_text('<!ENTITY x "Secret">')
    for href in ("../../secret.xhtml", "%2e%2e/%2e%2e/secret.xhtml", secret.as_uri()):
        with pytest.raises(InputError, match="outside the book"):
            read(epub_files({href: ""}))
    with pytest.raises(InputError, match="it has no"):
        read(epub_files({str(secret): ""}))
    with pytest.raises(InputError, match="declares the XML entity 'x'"):
        read(changed("OPS/b.xhtml", xhtml("&x;", f'<!DOCTYPE html [<!ENTITY x SYSTEM "{secret.as_uri()}">]>')))
    page = xhtml(f'<p>Open &x;</p><iframe src="{secret.as_uri()}"/>', f'<!DOCTYPE html SYSTEM "{dtd.as_uri()}">')
    assert spoken(read(changed("OPS/b.xhtml", page) | {"../planted.txt": "x"}))[1] == ("Sun", "Open")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["book.epub", "secret.dtd", "secret.xhtml"]


@pytest.mark.parametrize("compression", [ZIP_STORED, ZIP_DEFLATED])
def test_a_damaged_download_is_refused_or_reads_as_the_whole_one(tmp_path, compression):
    path, random, refused = tmp_path / "a.epub", Random(0), 0
    whole = write_epub(path, epub_files(PAGES, CONTENTS), compression).read_bytes()
    for _ in range(150):
        at = random.randrange(len(whole))
        path.write_bytes(whole[:at] + (random.randbytes(2) + whole[at + 2 :]) * (random.random() < 0.9))
        refused += 1
        with suppress(InputError):
            assert spoken(read_book(path)) == CLEAN
            refused -= 1
    assert 50 < refused < 150
