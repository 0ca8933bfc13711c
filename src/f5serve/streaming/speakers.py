"""The voices that a text's tags may change to."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.text.pace import Pace


class Speaker(NamedTuple):
    clip: Clip
    pace: Pace
    options: Options


# From a stored voice's name, with the request's options over the voice's and the model's. It is called again and
# again, and raises InputError for a voice that the caller may not use.
Speakers = Callable[[str], Speaker]
FindVoice = Callable[[str], tuple[Clip, Options]]  # likewise: its clip as it is stored, and its defaults


def no_speakers(name: str) -> NoReturn:
    raise InputError(
        f"the text changes to the voice {name!r}, but only the gateway and `f5serve say` have stored voices"
    )
