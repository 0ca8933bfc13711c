"""A deployment's description, which holds its lexicon and may be megabytes, fetched only when it has changed."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from f5serve.client import protocol
from f5serve.core.errors import F5ServeError

SMALL_CHARACTERS = 16 << 10  # no dearer to fetch than its digest
TRUSTED_SECONDS = 60.0  # for a large one whose model repository has no digest


class Description:
    """`parameter(model, name)` asks Triton for a parameter of a model's config."""

    def __init__(self, model: str, parameter: Callable[[str, str], str]) -> None:
        self._model, self._parameter = model, parameter
        self._text, self._value = "{}", dict[str, Any]()
        self._digest: str | None = None  # empty where Triton has none
        self._trusted_until = 0.0

    def get(self) -> dict[str, Any]:
        """The same object while nothing changes, so it must not be changed."""
        digest = None
        if len(self._text) > SMALL_CHARACTERS:
            if time.monotonic() < self._trusted_until:
                return self._value
            digest = ""  # asked for first, so that a restart in between can only cause another fetch
            with suppress(F5ServeError):
                digest = self._parameter(protocol.STREAM_MODEL, protocol.DEPLOYMENT_DIGEST)
            if digest and digest == self._digest:
                return self._value
        text = self._parameter(self._model, protocol.DEPLOYMENT_PARAMETER) or "{}"
        if text != self._text:
            self._value, self._text = json.loads(text), text
        self._digest, self._trusted_until = digest, time.monotonic() + TRUSTED_SECONDS * (digest == "")
        return self._value

    def doubt(self) -> None:
        """Triton has been out of reach, so it may have been started anew."""
        self._trusted_until = 0.0
