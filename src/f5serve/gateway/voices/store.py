"""Who sees which voice, and who may change it."""

import os
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from f5serve import demo
from f5serve.audio.reference import reference_key
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice
from f5serve.core.options import Options
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.voices.clips import ClipCache, check_clip, read_upload
from f5serve.gateway.voices.folder import Folder, OpenVoice, check_format, open_voice
from f5serve.gateway.voices.upload import VoiceUpload
from f5serve.gateway.voices.voice import (
    NameTakenError,
    ReadOnlyVoiceError,
    StoredVoice,
    UnknownVoiceError,
    VoiceLimitError,
    check_name,
    voice_id,
)
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import Speaker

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

    def __init__(self, root: Path | None, max_voices: int | None = None) -> None:
        data_home = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
        self._root = (root or data_home / "f5serve" / "voices").expanduser()
        self._max_voices = max_voices
        self._clips = ClipCache(_CACHE_BYTES)
        check_format(self._root)

    def voices(self, owner: str) -> list[StoredVoice]:
        stored = [voice for folder in self._folders(owner) for voice in folder.voices()]
        names = {voice.name for voice in stored}
        return stored + [_bundled(name)[0] for name in demo.VOICES if name not in names]

    def find(self, owner: str, name_or_id: str) -> StoredVoice:
        """The voice that a speech request means."""
        with ExitStack() as files:
            return self._open(owner, name_or_id, files)[0]

    def load(self, owner: str, name_or_id: str) -> tuple[StoredVoice, Clip]:
        """With its clip as it was stored."""
        with ExitStack() as files:
            voice, read_clip = self._open(owner, name_or_id, files)
            return voice, read_clip()

    def load_for(self, info: ModelInfo, owner: str, name_or_id: str) -> Speaker:
        """Its clip at the model's rate, its pace and its default options."""
        with ExitStack() as files:
            voice, read_clip = self._open(owner, name_or_id, files)
            if info.needs_transcript and not voice.transcript:
                raise InputError(
                    f"The voice {voice.name!r} has no transcript, and this model needs one. "
                    "Add the words of its clip to the voice"
                )
            return Speaker(*self._clips.get(voice.digest, info, read_clip), Options(**voice.options))

    def aliases(self, owner: str) -> dict[str, str]:
        """The ids that OpenAI's names have been bound to, for this caller."""
        return {name: id for folder in reversed(self._folders(owner)) for name, id in folder.aliases().items()}

    def create(self, owner: str, name: str, upload: VoiceUpload) -> StoredVoice:
        """Checking a clip may be slow, so it is done outside the lock, and only if the voice has room."""
        name = check_name(name)
        folder = Folder(self._root, owner)
        self._check_room(folder, name)
        options, model = upload.options({}), upload.model(None)
        clip = upload.clip(None, options.get("language"), model)
        id, now = voice_id(owner, name), int(time.time())
        voice = StoredVoice(id, name, owner, now, options=options, model=model, **_about(clip))
        with folder.writing():
            self._check_room(folder, name)
            folder.save_voice(folder.file(name), voice, clip)
        return voice

    def replace(self, owner: str, name_or_id: str, upload: VoiceUpload) -> StoredVoice:
        """Of two replacements at once, the later stands, whole."""
        folder = Folder(self._root, owner)
        with open_voice(self._own_file(folder, name_or_id)) as (old, read_clip):
            old_clip = read_clip()
        options, model = upload.options(old.options), upload.model(old.model)
        clip = upload.clip(old_clip, options.get("language"), model)
        voice = replace(old, options=options, model=model, **_about(clip))
        with folder.writing():
            folder.save_voice(self._own_file(folder, name_or_id), voice, clip)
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
        target = None if name_or_id is None else self.find(owner, name_or_id).id
        folder = Folder(self._root, owner)
        with folder.writing():
            folder.save_aliases({name: id for name, id in (folder.aliases() | {alias: target}).items() if id})
        return target

    def _folders(self, owner: str) -> list[Folder]:
        return [Folder(self._root, each) for each in dict.fromkeys((owner, OPERATOR))]

    def _open(self, owner: str, name_or_id: str, files: ExitStack) -> OpenVoice:
        """An OpenAI name that nobody has bound is the default voice."""
        for folder in self._folders(owner):
            if name_or_id in OPENAI_NAMES and (target := folder.aliases().get(name_or_id)):
                with suppress(UnknownVoiceError):
                    return self._open(owner, target, files)
            with suppress(FileNotFoundError):
                return files.enter_context(open_voice(folder.file(name_or_id)))
        if name_or_id in OPENAI_NAMES:
            return self._open(owner, demo.DEFAULT_VOICE, files)
        if name_or_id in demo.VOICES:
            return _bundled(name_or_id)
        raise _unknown(name_or_id)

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


def _about(clip: Clip) -> dict[str, Any]:
    seconds = round(len(clip.samples) / clip.rate, 2)
    return {"transcript": clip.transcript, "seconds": seconds, "digest": reference_key(clip)}


@cache
def _bundled(name: str) -> OpenVoice:
    clip = check_clip(read_upload(*demo.clip(name)))
    return StoredVoice(name, name, BUNDLED, 0, options={}, **_about(clip)), lambda: clip
