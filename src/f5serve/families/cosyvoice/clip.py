"""A clip's speech tokens and speaker vector, from the model's two ONNX files. They run on the CPU."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from f5serve.audio.decode import resample
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.families.cosyvoice.version import CODES
from f5serve.families.speaker import OnnxModel, SpeakerEncoder
from f5serve.nn.mel import SPEECH_RATE, whisper_mel

TOKENIZER_CHANNELS = 128
_MOST_SAMPLES = 30 * SPEECH_RATE  # that the tokenizer takes. A clip passes it only by its closing silence


class ClipEncoder:
    """Safe to call from several threads."""

    def __init__(self, tokenizer: Path, speaker_encoder: Path, speaker_dim: int) -> None:
        self._tokenizer, self._speaker_encoder = OnnxModel(tokenizer), SpeakerEncoder(speaker_encoder, speaker_dim)

    def encode(self, speech: Clip) -> tuple[list[int], Tensor]:
        """The tokens, and the vector with a length of 1."""
        samples = torch.from_numpy(resample(speech.samples, speech.rate, SPEECH_RATE)[:_MOST_SAMPLES])
        mel = whisper_mel(samples, TOKENIZER_CHANNELS)
        tokens = self._tokenizer.run(mel.T[None].contiguous().numpy(), np.array([len(mel)], np.int32))
        if tokens.dtype.kind != "i" or not ((tokens >= 0) & (tokens < CODES)).all():
            raise InputError(f"{self._tokenizer.path} does not give speech tokens from 0 to {CODES - 1}")
        return tokens.tolist(), self._speaker_encoder.encode(samples)
