"""A clip's speech tokens and speaker vector, from the model's two ONNX files. They run on the CPU."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from f5serve.audio.decode import resample
from f5serve.checkpoint.tensors import refuse_lfs_pointer
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.families.cosyvoice.config import CODES
from f5serve.nn.mel import SPEECH_RATE, kaldi_fbank, whisper_mel

TOKENIZER_CHANNELS, SPEAKER_CHANNELS = 128, 80
_MOST_SAMPLES = 30 * SPEECH_RATE  # that the tokenizer takes. A clip passes it only by its closing silence
_THREADS = 4  # for each file, shared by all the clips in hand


class ClipEncoder:
    """Safe to call from several threads."""

    def __init__(self, tokenizer: Path, speaker_encoder: Path, speaker_dim: int) -> None:
        self._tokenizer, self._speaker_encoder = _Onnx(tokenizer), _Onnx(speaker_encoder)
        self._speaker_dim = speaker_dim

    def encode(self, speech: Clip) -> tuple[list[int], Tensor]:
        """The tokens, and the vector with a length of 1."""
        samples = torch.from_numpy(resample(speech.samples, speech.rate, SPEECH_RATE)[:_MOST_SAMPLES])
        mel = whisper_mel(samples, TOKENIZER_CHANNELS)
        tokens = self._tokenizer.run(mel.T[None].contiguous().numpy(), np.array([len(mel)], np.int32))
        if tokens.dtype.kind != "i" or not ((tokens >= 0) & (tokens < CODES)).all():
            raise InputError(f"{self._tokenizer.path} does not give speech tokens from 0 to {CODES - 1}")
        bank = kaldi_fbank(samples, SPEAKER_CHANNELS)
        speaker = self._speaker_encoder.run((bank - bank.mean(dim=0))[None].numpy())
        if len(speaker) != self._speaker_dim:
            raise InputError(f"{self._speaker_encoder.path} gives {len(speaker)} values, not {self._speaker_dim}")
        return tokens.tolist(), torch.nn.functional.normalize(torch.from_numpy(speaker).float(), dim=0)


class _Onnx:
    def __init__(self, path: Path) -> None:
        with needs_extra("server", "Loading a model"):
            import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(_THREADS, os.cpu_count() or 1)
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the engine's thread needs a core
        options.enable_cpu_mem_arena = False  # it would keep the memory of the longest clips for good
        self.path = path
        try:
            refuse_lfs_pointer(path)
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower class
            raise InputError(f"Cannot load {path}, so copy or download it again: {error}") from None

    def run(self, *inputs: np.ndarray) -> Any:
        """The first output, flattened."""
        names = [each.name for each in self._session.get_inputs()]
        if len(names) != len(inputs):
            raise InputError(f"{self.path} takes {len(names)} inputs, and CosyVoice 3's file takes {len(inputs)}")
        try:
            return self._session.run(None, dict(zip(names, inputs, strict=True)))[0].flatten()
        except Exception as error:
            raise InputError(f"{self.path} does not take the inputs of CosyVoice 3's file: {error}") from None
