"""A reference clip in the form that the model reads."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from f5serve.audio.reference import Reference
from f5serve.core.errors import InputError
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.nn.mel import MelSpec, log_mel
from f5serve.text.pace import Pace


@dataclass(frozen=True, eq=False)
class Voice:
    """Made once and never changed, so any number of requests and threads may share it."""

    mel: Tensor = field(repr=False)  # [pace.frames + 1, channels] on the CPU
    transcript: str
    gain: float  # takes the model's output back to the clip's own level
    pace: Pace = field(repr=False)

    @classmethod
    def of(cls, reference: Reference, spec: MelSpec, vocabulary: Vocabulary) -> "Voice":
        try:
            transcript = vocabulary.speakable(reference.transcript)
        except InputError as error:
            raise InputError(f"In the reference transcript, {error}") from error
        return cls(log_mel(torch.from_numpy(reference.samples), spec), transcript, reference.gain, reference.pace)

    @property
    def nbytes(self) -> int:
        return self.mel.nbytes + len(self.transcript.encode())
