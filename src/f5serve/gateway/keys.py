"""API keys, and the owner that each stands for."""

import hashlib
import hmac
import re
from pathlib import Path

from f5serve.core.errors import InputError
from f5serve.text.files import read_text

OPERATOR = "operator"  # owns the shared voices, and is every caller where no keys are set


def owner_named(name: str) -> str:
    """The owner behind a key's name. It is safe as a folder name, and does not give a secret away."""
    return OPERATOR if name == OPERATOR else "key-" + hashlib.sha256(f"owner {name}".encode()).hexdigest()[:32]


class Keys:
    """Entries are `SECRET` or `NAME:SECRET`. Secrets with one name are one owner, so a key can be rotated."""

    def __init__(self, text: str | None = None) -> None:
        self._owners: dict[bytes, str] = {}
        if text is None:
            return
        lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
        entries = [entry.strip() for entry in ",".join(lines).split(",") if entry.strip()]
        if not entries:
            raise InputError("API keys were asked for, but none was given")
        for number, entry in enumerate(entries, 1):
            parts = re.fullmatch(r"(?:([^:]*[^:\s])\s*:\s*)?([!-9;-~]+)", entry)
            if not parts:
                raise InputError(
                    f"API key {number} must be SECRET or NAME:SECRET, where SECRET is ASCII with no space or colon"
                )
            # The prefix keeps an unnamed secret from passing for a name, since no name has a colon.
            owner = owner_named(parts[1] or f":{parts[2]}")
            if self._owners.setdefault(_digest(parts[2]), owner) != owner:
                raise InputError(f"API key {number} repeats an earlier secret under another name")

    @classmethod
    def gather(cls, text: str | None, file: Path | None) -> "Keys":
        sources = [each for each in (text, read_text(file) if file else None) if each is not None]
        return cls("\n".join(sources) if sources else None)

    def __bool__(self) -> bool:
        return bool(self._owners)

    def owner(self, secret: str) -> str | None:
        """Whose key `secret` is. Every key is compared in full, so the time taken says nothing about any of them."""
        offered = _digest(secret)
        matches = [owner for digest, owner in self._owners.items() if hmac.compare_digest(digest, offered)]
        return matches[0] if matches else None


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
