"""The requests on which we are compared with upstream. `upstream/` holds what its own code gave for each.

docs/cosyvoice.md says how it was run. The files must be made again if the seeded model or the clip changes.
"""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.observer import Observer
from f5serve.core.options import Options
from f5serve.families.cosyvoice.checkpoint import HEAD, HEAD_BIAS, SPEECH_EMBEDDING
from f5serve.families.cosyvoice.family import CosyVoice
from f5serve.families.cosyvoice.seeded import write_seeded_model
from f5serve.runtime.pipeline import Pipeline
from f5serve.vocoders.hift import seeded_weights

UPSTREAM = Path(__file__).with_name("upstream")
STRIDE = 7  # between the samples that are kept. It shares no factor with a frame's length
TRANSCRIPT = "Good morning,"
# For the tokenizer alone, and for what is done to a text before it.
TEXTS = [
    "Hello there, how are you today",
    "I'll say it's 1984, they'RE done!",
    'He said "never."',
    "Wait [breath] this is <strong>so</strong> good [laughter].",
    "Please [R][IH][K][AO][R][D] it [pause].",
    "对报道[j][ǐ]予好评，",
    "他说 （悄悄地） 面积是 m² . 好的——走吧",
    "Straße, café, naïve; привет, 안녕하세요?",
]


@dataclass(frozen=True)
class Case:
    text: str
    seed: int
    transcript: str = TRANSCRIPT
    instructions: str | None = None
    streamed: bool = False


CASES = {
    "clone": Case("It was not there", seed=1),
    "stream": Case("They would come back again, [breath] just as we said.", seed=10, streamed=True),
    "no-transcript": Case("对[j][ǐ]予，", seed=6, transcript=""),
    "instruct": Case("Who is it?", seed=0, instructions="Please say it in a very soft voice."),
}
CASES_2 = {  # `upstream/2/` has samples for the first two
    "clone": replace(CASES["clone"], seed=2),
    "stream": replace(CASES["stream"], seed=9),
    "no-transcript": Case("对[j]，", seed=7, transcript=""),
    "instruct": replace(CASES["instruct"], seed=8),
}


class Speech(NamedTuple):
    tokens: list[int]  # that reach the flow
    mel: np.ndarray
    samples: np.ndarray  # at the level of the prepared clip


def clip(transcript=TRANSCRIPT):
    samples, rate = decode(demo.clip()[0])
    return Clip(samples[: round(1.3 * rate)], rate, transcript)


def write_compared_model(folder, version=3, size="small"):
    """The small model, free to stop, and with a liking for silence, so that it repeats itself and pauses too long."""
    settings = write_seeded_model(folder, size, version=version, tokens_per_text_token=None)
    silence = [1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323]
    weights = torch.load(folder / "llm.pt")
    weights[SPEECH_EMBEDDING][:, 0] = 5
    weights[SPEECH_EMBEDDING][silence, 0], weights[HEAD][silence, 0] = 9, 2.4
    if version == 2:
        weights[HEAD_BIAS] *= 10
        weights[HEAD_BIAS][-3:] = 10  # it has only three stops
    torch.save(weights, folder / "llm.pt")
    # Drawn in float32, the vocoder's weights differ between CPUs in their last bits, which its phase would magnify.
    config = CosyVoice(settings).config
    torch.set_default_dtype(torch.float64)
    try:
        weights = seeded_weights(config.hift, config.mel.channels, 0)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.save({name: value.float() for name, value in weights.items()}, folder / "hift.pt")
    return settings


class Watched(CosyVoice):
    def flow_task(self, voice, chunk):
        self.plan = plan = super().flow_task(voice, chunk)

        def flow_task(tokens):
            self.tokens = list(tokens)
            return plan.flow_task(tokens)

        return replace(plan, flow_task=flow_task)


def speak(family, case, reference=None):
    """Through the pipeline, with a `Watched` family."""
    vocode, mels = family.vocoder.open(torch.device("cpu")), []

    def watched_vocode(mel, start=0):
        mels.append(mel)
        return vocode(mel, start)

    options = Options(seed=case.seed, instructions=case.instructions)
    with closing(Pipeline(family, watched_vocode, Observer())) as pipeline:
        voice = pipeline.voice(reference or clip(case.transcript))
        chunk = Chunk(case.text, options, on_part=(lambda part: None) if case.streamed else None)
        samples = pipeline.synthesize(voice, chunk).result()
    return Speech(family.tokens, mels[-1], samples / np.float32(voice.gain))
