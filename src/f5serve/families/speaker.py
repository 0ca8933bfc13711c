"""A clip's speaker vector, from CAM++. It runs on the CPU, like any other ONNX file of a model."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from f5serve.checkpoint.tensors import refuse_lfs_pointer
from f5serve.core.errors import InputError
from f5serve.core.extras import needs_extra
from f5serve.nn.mel import kaldi_fbank

SPEAKER_ENCODER = "campplus.onnx"
SPEAKER_CHANNELS = 80
_THREADS = 4  # for each file, shared by all the clips in hand


class SpeakerEncoder:
    def __init__(self, path: Path, dim: int) -> None:
        self._model, self._dim = OnnxModel(path), dim

    def encode(self, samples: Tensor) -> Tensor:
        """From samples at SPEECH_RATE to a vector with a length of 1."""
        bank = kaldi_fbank(samples, SPEAKER_CHANNELS)
        speaker = self._model.run((bank - bank.mean(dim=0))[None].numpy())
        if len(speaker) != self._dim:
            raise InputError(f"{self._model.path} gives {len(speaker)} values, not {self._dim}")
        return torch.nn.functional.normalize(torch.from_numpy(speaker).float(), dim=0)


class OnnxModel:
    """Safe to call from several threads."""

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
            raise InputError(f"{self.path} takes {len(names)} inputs, and the published file takes {len(inputs)}")
        try:
            return self._session.run(None, dict(zip(names, inputs, strict=True)))[0].flatten()
        except Exception as error:
            raise InputError(f"{self.path} does not take the inputs of the published file: {error}") from None
