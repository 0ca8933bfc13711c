"""Small EPUBs, written by the tests that read them."""

from zipfile import ZIP_DEFLATED, ZipFile

import av
import numpy as np

from f5serve.text.paragraphs import paragraphs

CONTAINER = """<?xml version="1.0"?><container xmlns="urn:oasis:names:tc:opendocument:xmlns:container">
<rootfiles><rootfile full-path="OPS/book.opf"/></rootfiles></container>"""
METADATA = "<dc:title>The Ferry</dc:title><dc:creator>Ann Lee</dc:creator>"


def picture():
    codec = av.CodecContext.create("png", "w")
    codec.width, codec.height, codec.pix_fmt = 16, 16, "rgb24"
    frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
    return b"".join(map(bytes, [*codec.encode(frame), *codec.encode()]))


def xhtml(body, doctype="<!DOCTYPE html>"):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?>{doctype}<html xmlns="http://www.w3.org/1999/xhtml" '
        f'xmlns:epub="http://www.idpf.org/2007/ops"><head><title>Unspoken</title></head><body>{body}</body></html>'
    )


def epub_files(pages, contents=(), version=3, cover=None, metadata=METADATA, non_linear=(), guide=""):
    """`pages` has each file's body. An entry of `contents` is a link, a title and any entries within it."""
    items = [f'<item id="p{n}" href="{name}" media-type="application/xhtml+xml"/>' for n, name in enumerate(pages)]
    spine = [
        f'<itemref idref="p{n}" linear="{"no" if name in non_linear else "yes"}"/>' for n, name in enumerate(pages)
    ]
    files = {"mimetype": "application/epub+zip", "META-INF/container.xml": CONTAINER}
    files |= {f"OPS/{name}": xhtml(body) for name, body in pages.items()}
    if contents and version == 3:
        items.append('<item id="nav" href="nav/toc.xhtml" media-type="application/xhtml+xml" properties="nav"/>')
        spine.insert(0, '<itemref idref="nav"/>')
        numbers = '<nav epub:type="page-list"><ol><li><a href="../a.xhtml">7</a></li></ol></nav>'
        files["OPS/nav/toc.xhtml"] = xhtml(f'{numbers}<nav epub:type="toc">{_nav(contents)}</nav>')
    elif contents:
        items.append('<item id="ncx" href="toc.ncx" media-type="application/x-dtbncx+xml"/>')
        files["OPS/toc.ncx"] = (
            f'<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>{_ncx(contents)}</navMap></ncx>'
        )
    if cover:
        items.append(f'<item id="art" href="art.png" properties="{"cover-image" * (version == 3)}"/>')
        metadata += '<meta name="cover" content="art"/>' * (version == 2)
        files["OPS/art.png"] = cover
    files["OPS/book.opf"] = (
        f'<package xmlns="http://www.idpf.org/2007/opf" xmlns:opf="http://www.idpf.org/2007/opf" version="{version}.0">'
        f'<metadata xmlns:dc="http://purl.org/dc/elements/1.1/">{metadata}</metadata><manifest>{"".join(items)}'
        f"</manifest><spine>{''.join(spine)}</spine><guide>{guide}</guide></package>"
    )
    return files


def write_epub(path, files, compression=ZIP_DEFLATED):
    with ZipFile(path, "w") as zipped:
        for name, content in files.items():
            zipped.writestr(name, content, 0 if name == "mimetype" else compression)
    return path


def spoken(book):
    """Each chapter's title and paragraphs."""
    texts = [piece for piece in book.feed().pieces() if isinstance(piece, str)]
    return [(book.chapter_title(index), *paragraphs(text)) for index, text in enumerate(texts)]


def _nav(entries):
    items = (f'<li><a href="../{href}">{title}</a>{_nav(inner)}</li>' for href, title, *inner in entries)
    return f"<ol>{''.join(items)}</ol>" if entries else ""


def _ncx(entries):
    return "".join(
        f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{href}"/>{_ncx(inner)}</navPoint>'
        for href, title, *inner in entries
    )
