"""The ways in which a request about a voice can be wrong. Each has an HTTP status of its own."""

from f5serve.core.errors import InputError


class UnknownVoiceError(InputError):
    cause = "voice_not_found"


class NameTakenError(InputError):
    cause = "name_taken"


class ReadOnlyVoiceError(InputError):
    cause = "voice_read_only"


class VoiceLimitError(InputError):
    cause = "voice_limit"


class NoWhisperError(InputError):
    """The request needs a transcript written, and this host cannot write one. The message says why."""

    cause = "asr_unavailable"
