"""An EPUB's XML to a tree. No DTD or entity is fetched, and none is expanded beyond a character."""

from html.entities import html5
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from f5serve.core.errors import InputError
from f5serve.core.limits import MAX_EPUB_DEPTH, MAX_EPUB_ELEMENTS


def parse_xml(data: bytes, name: str) -> Element:
    """Elements and attributes are in lower case, without their prefixes."""
    tree, parser, shown = TreeBuilder(), expat.ParserCreate(), f"{name!r:.200}"
    count = depth = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count, depth
        count, depth = count + 1, depth + 1
        if count > MAX_EPUB_ELEMENTS or depth > MAX_EPUB_DEPTH:
            raise InputError(
                f"it is too large: the limit for {shown} is {MAX_EPUB_ELEMENTS:,} elements, {MAX_EPUB_DEPTH} deep"
            )
        tree.start(_local(tag), {_local(key): value for key, value in attributes.items()})

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        tree.end(_local(tag))

    def declare(entity: str, is_parameter: bool, value: str | None, *_: object) -> None:
        if is_parameter or value is None or len(value) > 1:
            raise InputError(
                f"{shown} declares the XML entity {entity!r:.40}, and entities are not fetched or expanded"
            )

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, tree.data
    parser.EntityDeclHandler = declare
    parser.SkippedEntityHandler = lambda entity, _: tree.data(html5.get(f"{entity};", ""))
    parser.UseForeignDTD(True)  # so that &nbsp; is skipped, and no error
    parser.buffer_text = parser.specified_attributes = True
    try:
        parser.Parse(data.lstrip(), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"it is damaged: {shown} is not valid XML: {error!s:.200}") from None
    return tree.close()


def words_in(element: Element | None) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())


def _local(name: str) -> str:
    return name.rpartition(":")[2].lower()
