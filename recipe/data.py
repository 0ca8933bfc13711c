"""The utterances so far, kept on the device in buffers of fixed size so that CUDA graphs can draw from them."""

import math
import string
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from recipe.device import CUDA
from recipe.spectra import log_mel

VOCAB = " !\"'(),-.:?" + string.digits + string.ascii_letters
LENGTHS = (320, 416, 544, 704, 896, 1120, 1408, 1760, 2176)  # an utterance is stretched to the nearest
POOL_FRAMES, MOST_SAMPLES = (5_000_000, 1_500_000_000) if CUDA else (50_000, 20_000_000)


class Pool:
    """Mels of one length, with their text."""

    def __init__(self, frames: int) -> None:
        rows = POOL_FRAMES // frames
        self.frames, self.size = frames, 0
        self._size = torch.zeros(())  # where a graph can read it
        self._mel = torch.zeros(rows, frames, 100, dtype=torch.half)
        self._labels = torch.zeros(rows, 3, frames, dtype=torch.int16)

    def add(self, mel: Tensor, text: str, phonemes: np.ndarray) -> None:
        frames, tokens = self.frames, np.array([VOCAB.index(character) + 1 for character in text])
        if self.size == len(self._mel) or len(tokens) > frames // 2:
            return
        order = np.arange(len(tokens))
        share, left_over = divmod(frames, len(tokens))
        labels = [
            np.pad(tokens, (0, frames - len(tokens))),
            np.repeat(order, share + (order >= len(tokens) - left_over)),
            phonemes[np.arange(frames) * len(phonemes) // frames],
        ]
        self._mel[self.size] = F.interpolate(mel[None], frames, mode="nearest-exact")[0].T
        self._labels[self.size] = torch.as_tensor(np.stack(labels))
        self.size += 1
        self._size.fill_(self.size)

    def draw(self, batch: int) -> tuple[Tensor, ...]:
        """Mels, their tokens, the token of each frame and the phoneme of each frame."""
        rows = (torch.rand(batch) * self._size).long()
        return self._mel[rows].float(), *self._labels[rows].long().unbind(1)


class Data:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.pools, self.samples = [Pool(frames) for frames in LENGTHS], 0
        self._waves, self._samples = torch.zeros(MOST_SAMPLES, dtype=torch.half), torch.zeros(())

    def take_new_utterances(self) -> None:
        """Their files are deleted."""
        for path in self._folder.glob("*.npz"):
            with np.load(path) as item:
                self._add(torch.as_tensor(item["wave"]), str(item["text"]), item["labels"])
            path.unlink()
        self._samples.fill_(self.samples)

    def draw_waves(self, batch: int, samples: int) -> Tensor:
        starts = (torch.rand(batch, 1) * (self._samples - 2 * samples)).long()
        return self._waves[starts + torch.arange(samples)].float()

    def _add(self, wave: Tensor, text: str, phonemes: np.ndarray) -> None:
        mel = log_mel(wave)
        stretches = [abs(math.log(frames / mel.shape[1])) for frames in LENGTHS]
        if min(stretches) < 0.15:
            self.pools[np.argmin(stretches)].add(mel, text, phonemes)
        if self.samples + len(wave) < MOST_SAMPLES:
            self._waves[self.samples : self.samples + len(wave)] = wave
            self.samples += len(wave)
