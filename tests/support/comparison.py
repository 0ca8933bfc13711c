"""Running a family that has a language model, whole or a stage at a time, to compare it with its makers' results."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core.clip import Clip
from f5serve.core.observer import Observer
from f5serve.engine.eager import EagerEngine
from f5serve.nn.decoder import Decoder
from f5serve.nn.sampling import choose
from f5serve.runtime.pipeline import Pipeline
from f5serve.runtime.sampler import Sampler
from f5serve.vocoders.hift import seeded_weights

CPU = torch.device("cpu")
BOUND = 1e-4
END_TO_END_BOUND = 1e-3  # HiFT's phase is a running sum, which magnifies a mel's last bit
STRIDE = 7  # between the samples that are kept. It shares no factor with a frame's length
TRANSCRIPT = "Good morning,"


class Speech(NamedTuple):
    tokens: list[int]  # that reach the flow
    mel: np.ndarray
    samples: np.ndarray  # at the level of the prepared clip


def clip(transcript=TRANSCRIPT):
    samples, rate = decode(demo.clip()[0])
    return Clip(samples[: round(1.3 * rate)], rate, transcript)


def error(found, expected):
    assert found.shape == expected.shape
    return float(np.abs(np.asarray(found) - expected).max())


def write_exact_hift(path, spec):
    """Drawn in float32, its weights differ between CPUs in their last bits, which its phase would magnify."""
    torch.set_default_dtype(torch.float64)
    try:
        weights = seeded_weights(spec, 80, 0)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.save({name: value.float() for name, value in weights.items()}, path)


def speak(family, chunk, reference):
    """Through the pipeline."""
    vocode, plan_for, tokens, mels = family.vocoder.open(CPU), family.flow_task, [], []

    def watched_plan(*request):
        plan = plan_for(*request)
        return replace(plan, flow_task=lambda kept: tokens.append(list(kept)) or plan.flow_task(kept))

    def watched_vocode(mel, start=0):
        mels.append(mel)
        return vocode(mel, start)

    with patch.object(family, "flow_task", watched_plan), closing(Pipeline(family, watched_vocode, Observer())) as run:
        voice = run.voice(reference)
        samples = run.synthesize(voice, chunk).result()
    return Speech(tokens[-1], mels[-1], samples / np.float32(voice.gain))


def tokens_agree(model, plan, expected):
    """With no cache, and only as far as the first token that differs."""
    decoder, task, outputs, kept = Decoder(model, CPU), plan.task, [], []
    for draws in task.draws().tolist():
        ids = torch.tensor([*task.prompt, *map(model.spec.input_for, outputs)])
        token = choose(decoder.logits(ids, len(ids) - 1)[0], outputs, task.least, draws, model.sampling)
        if token in model.sampling.stops or kept != expected[: len(kept)]:
            break
        outputs.append(token)
        kept = plan.keep(outputs)
    return kept == expected


def solved(network, conditioning, task):
    """The speech's mel, [channels, frames]."""
    [mel] = Sampler(EagerEngine(network, CPU, "fp32", 8_192), conditioning).sample([task])
    return mel[task.speech_start :].T
