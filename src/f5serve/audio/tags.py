"""What a player shows of a file."""

import unicodedata
from dataclasses import dataclass, field

MAX_TAG_CHARACTERS = 250


@dataclass
class Tags:
    """A writer reads them when its block ends, so chapters can be added as they are reached."""

    title: str = ""
    author: str = ""
    album: str = ""
    track: int | None = None
    cover: bytes | None = field(default=None, repr=False)  # JPEG or PNG
    chapters: list[tuple[float, str]] = field(default_factory=list)  # each start in seconds, and its title

    def texts(self) -> dict[str, str]:
        """Those that are given, under FFmpeg's names."""
        named = {"title": self.title, "artist": self.author, "album": self.album, "track": str(self.track or "")}
        return {name: line for name, text in named.items() if (line := one_line(text))}

    def spans(self, seconds: float) -> list[tuple[int, int, str]]:
        """Each chapter's start and end in milliseconds, and its title. They cover the file, and none is empty."""
        if not self.chapters:
            return []
        starts, titles = zip(*sorted(self.chapters, key=lambda chapter: chapter[0]), strict=True)
        edges = [0, *(round(1000 * min(max(start, 0), seconds)) for start in (*starts[1:], seconds))]
        spans = zip(edges, edges[1:], map(one_line, titles), strict=False)
        return [(start, end, title) for start, end, title in spans if end > start]


def one_line(text: str) -> str:
    """A NUL would cut a tag short, and half a surrogate pair cannot be written."""
    plain = "".join(" " if unicodedata.category(character) in ("Cc", "Cs") else character for character in text)
    return " ".join(plain.split())[:MAX_TAG_CHARACTERS]
