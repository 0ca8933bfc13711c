"""Who sees which voice, and who may change it."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from f5serve import demo
from f5serve.audio.cache import VoiceCache
from f5serve.audio.decode import decode
from f5serve.audio.reference import reference_key
from f5serve.core.fields import check_choice
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.voices.errors import NameTakenError, ReadOnlyVoiceError, UnknownVoiceError, VoiceLimitError
from f5serve.gateway.voices.folder import Folder, check_format
from f5serve.gateway.voices.intake import Intake
from f5serve.gateway.voices.voice import Speaker, Voice, check_clip, check_name, pack, unpack, voice_id

OPENAI_NAMES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse"),
)
BUNDLED = "bundled"
_CACHE_BYTES = 128 << 20


class VoiceStore:
    """Every call reads the disk, so a change by any process applies at once. Thread-safe.

    A name is looked for among the caller's voices, then the operator's, then the bundled clips.
    """

    def __init__(self, root: Path, max_voices: int | None = None) -> None:
        self._root = root.expanduser()
        self._max_voices = max_voices
        self._speakers: VoiceCache[Speaker] = VoiceCache(_CACHE_BYTES)
        check_format(self._root)

    def voices(self, owner: str) -> list[Voice]:
        stored = [voice for folder in self._folders(owner) for voice in folder.voices()]
        names = {voice.name for voice in stored}
        return stored + [_bundled(name)[0] for name in demo.VOICES if name not in names]

    def load(self, owner: str, name_or_id: str) -> tuple[Voice, Speaker]:
        """The voice that a speech request means. An OpenAI name that nobody has bound is the default voice."""
        for folder in self._folders(owner):
            if name_or_id in OPENAI_NAMES and (target := folder.aliases().get(name_or_id)):
                with suppress(UnknownVoiceError):
                    return self.load(owner, target)
            with suppress(FileNotFoundError):
                return self._read(folder.file(name_or_id))
        if name_or_id in OPENAI_NAMES:
            return self.load(owner, demo.DEFAULT_VOICE)
        if name_or_id in demo.VOICES:
            return _bundled(name_or_id)
        raise _unknown(name_or_id)

    def aliases(self, owner: str) -> dict[str, str]:
        """The ids that OpenAI's names have been bound to, for this caller."""
        return {name: id for folder in reversed(self._folders(owner)) for name, id in folder.aliases().items()}

    def create(self, owner: str, name: str, intake: Intake) -> Voice:
        """Checking a clip may be slow, so it is done outside the lock, and only if the voice has room."""
        name = check_name(name)
        folder = Folder(self._root, owner)
        self._check_room(folder, name)
        options = intake.options({})
        speaker = intake.speaker(None, options.get("language"))
        voice = Voice(voice_id(owner, name), name, owner, int(time.time()), options=options, **_about(speaker))
        with folder.writing():
            self._check_room(folder, name)
            folder.save(folder.file(name), pack(voice, speaker.clip))
        return voice

    def replace(self, owner: str, name_or_id: str, intake: Intake) -> Voice:
        """Of two replacements at once, the later stands, whole."""
        folder = Folder(self._root, owner)
        old, speaker = self._read(self._own_file(folder, name_or_id))
        options = intake.options(old.options)
        speaker = intake.speaker(speaker, options.get("language"))
        voice = replace(old, options=options, **_about(speaker))
        with folder.writing():
            folder.save(self._own_file(folder, name_or_id), pack(voice, speaker.clip))
        return voice

    def delete(self, owner: str, name_or_id: str) -> str:
        """Returns the id that the voice had."""
        folder = Folder(self._root, owner)
        with folder.writing():
            path = self._own_file(folder, name_or_id)
            path.unlink()
            if path.stem in (aliases := folder.aliases()).values():  # a later voice of this name gets the same id
                folder.save_aliases({name: id for name, id in aliases.items() if id != path.stem})
        return path.stem

    def bind(self, owner: str, alias: str, name_or_id: str | None) -> str | None:
        """Make one of OpenAI's names stand for a voice, whose id is returned. None undoes that."""
        check_choice("An alias", alias, OPENAI_NAMES)
        target = None if name_or_id is None else self.load(owner, name_or_id)[0].id
        folder = Folder(self._root, owner)
        with folder.writing():
            folder.save_aliases({name: id for name, id in (folder.aliases() | {alias: target}).items() if id})
        return target

    def _folders(self, owner: str) -> list[Folder]:
        return [Folder(self._root, each) for each in dict.fromkeys((owner, OPERATOR))]

    def _read(self, path: Path) -> tuple[Voice, Speaker]:
        with unpack(path) as (voice, audio):
            return voice, self._speakers.get(
                voice.digest, lambda: check_clip(*decode(audio.read_bytes()), voice.transcript)
            )

    def _own_file(self, folder: Folder, name_or_id: str) -> Path:
        if folder.file(name_or_id).exists():
            return folder.file(name_or_id)
        if name_or_id in demo.VOICES or Folder(self._root, OPERATOR).file(name_or_id).exists():
            raise ReadOnlyVoiceError(
                f"The voice {name_or_id!r} is shared, and cannot be changed. A new voice of its name takes its place"
            )
        raise _unknown(name_or_id)

    def _check_room(self, folder: Folder, name: str) -> None:
        count = len(folder.files())  # first, or a namesake stored in between would be reported as the limit
        if folder.file(name).exists():
            raise NameTakenError(f"A voice named {name!r} already exists. Replace it, or choose another name")
        if folder.owner != OPERATOR and self._max_voices is not None and count >= self._max_voices:
            raise VoiceLimitError(f"This key has reached its limit of {self._max_voices} voices. Delete one first")


def _unknown(name_or_id: str) -> UnknownVoiceError:
    return UnknownVoiceError(f"No voice has the name or id {name_or_id!r:.120}")


def _about(speaker: Speaker) -> dict[str, Any]:
    clip = speaker.clip
    return {
        "transcript": clip.transcript,
        "seconds": round(len(clip.samples) / clip.rate, 2),
        "digest": reference_key(clip.samples, clip.rate, clip.transcript),
    }


@cache
def _bundled(name: str) -> tuple[Voice, Speaker]:
    path, transcript = demo.clip(name)
    speaker = check_clip(*decode(path), transcript)
    return Voice(name, name, BUNDLED, 0, options={}, **_about(speaker)), speaker
