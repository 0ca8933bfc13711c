"""A model family that shares nothing with F5 but the flow network's kind. It hums, as loudly as its mel says.

Its flow task comes after a delay, as one does that waits for a language model.
"""

import math
import threading
from concurrent.futures import Future

import torch
from torch import nn

from f5serve.audio.reference import prepare_reference
from f5serve.core.futures import fail, resolve
from f5serve.core.options import Options
from f5serve.families.base import Family, FlowTask, Voice, guidance_weights
from f5serve.nn.dit import DiT, DiTSpec
from f5serve.nn.flow import Network
from f5serve.nn.mel import MelSpec, log_mel
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace
from f5serve.vocoders.base import Vocoder

RATE, HOP, PITCH, DELAY = 32_000, 640, 400, 0.05
MEL = MelSpec(sample_rate=RATE, channels=80, n_fft=2_560, win_length=2_560, hop_length=HOP)
SPEC = DiTSpec(channels=80, dim=96, depth=1, heads=1, head_dim=64, ff_dim=64, rotated=1)
DEFAULTS = Options(steps=3, cfg_strength=0.7, sway=0.5, speed=1.25)


class HumVocoder(Vocoder, nn.Module):
    mel, fingerprint = MEL, "hum"

    def reference(self):
        return self

    def forward(self, mel):
        loudness = 0.5 * mel.mean(dim=1).mul(4).sigmoid().repeat_interleave(HOP, dim=1)
        return loudness * torch.sin(torch.arange(loudness.shape[1], device=mel.device) * (2 * math.pi * PITCH / RATE))


class HumConditioning:
    """Each frame gets the prompt's mean spectrum, and the bits of a byte of the text."""

    def __init__(self, device):
        self._device = device

    def prepare(self, task):
        text = torch.tensor(task.conditions)[torch.arange(task.frames) % len(task.conditions)]
        bits = text[:, None] >> torch.arange(SPEC.dim - MEL.channels) & 1
        return torch.cat([task.prompt.mean(dim=0).expand(task.frames, -1), bits], dim=1)

    def encode(self, prepared, task):
        return torch.cat([prepared, torch.zeros_like(prepared)][: task.branches]).to(self._device)


class Hum(Family):
    info = ModelInfo(
        "hum", RATE, HOP, DEFAULTS, max_frames=2_000, window_seconds=18.0, ignored_options=("instructions",)
    )
    fingerprint, vocoder = "hum", HumVocoder()

    @classmethod
    def claims(cls, settings):
        return settings.model == "hum"

    def load_network(self):
        generator = torch.Generator().manual_seed(0)
        shapes = {name: weight.shape for name, weight in DiT(SPEC).state_dict().items()}
        return Network(SPEC, {name: 0.05 * torch.randn(shape, generator=generator) for name, shape in shapes.items()})

    def load_conditioning(self, device, precision, *, reference=False):
        return HumConditioning(device)

    def prepare_voice(self, clip):
        speech, gain = prepare_reference(clip, RATE)
        return Voice(log_mel(torch.from_numpy(speech.samples), MEL), speech.transcript, gain, Pace.of(speech, HOP))

    def flow_task(self, voice, chunk):
        task = Future()

        def make():
            frames = round(voice.pace.seconds_for(chunk.text, chunk.options) * self.info.frame_rate)
            try:
                resolve(task, _task(voice.mel, len(voice.mel) + frames, chunk.text, chunk.options))
            except Exception as error:
                fail(task, error)

        threading.Timer(DELAY, make).start()
        return task

    def probe_task(self, prompt, frames):
        return _task(prompt, frames, "A probe.", Options(steps=1, seed=0).over(DEFAULTS))


def _task(prompt, frames, text, options):
    times = tuple((step / options.steps) ** 2**options.sway for step in range(options.steps + 1))
    weights = guidance_weights(options.cfg_strength)
    return FlowTask(prompt, len(prompt), frames, times, weights, options.seed, list(text.encode()))
