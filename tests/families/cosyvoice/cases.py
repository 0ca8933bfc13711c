"""The requests on which we are compared with upstream. `upstream/` holds what its own code gave for each.

docs/cosyvoice.md says how it was run. The files must be made again if the seeded model or the clip changes.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.families.cosyvoice.checkpoint import HEAD, HEAD_BIAS, SPEECH_EMBEDDING
from f5serve.families.cosyvoice.encoder import TokenEncoder
from f5serve.families.cosyvoice.family import CosyVoice
from f5serve.families.cosyvoice.seeded import write_seeded_model
from tests.support.comparison import CPU, TRANSCRIPT, clip, error, solved, speak, tokens_agree, write_exact_hift

UPSTREAM = Path(__file__).with_name("upstream")
SHORT = "instruct"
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
CASES_2 = {
    "clone": replace(CASES["clone"], seed=2),
    "stream": replace(CASES["stream"], seed=9),
    "no-transcript": Case("对[j]，", seed=7, transcript=""),
    "instruct": replace(CASES["instruct"], seed=8),
}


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
    write_exact_hift(folder / "hift.pt", CosyVoice(settings).config.hift)
    return settings


def upstream(family, name):
    return np.load(UPSTREAM / {2: "2", 3: ""}[family.version.number] / f"{name}.npz")


def case_of(family, name):
    return {2: CASES_2, 3: CASES}[family.version.number][name]


def spoken(family, name):
    case = case_of(family, name)
    options = Options(seed=case.seed, instructions=case.instructions)
    chunk = Chunk(case.text, options, on_part=(lambda part: None) if case.streamed else None)
    return speak(family, chunk, clip(case.transcript))


def plan_for(family, voice, name):
    case = case_of(family, name)
    options = Options(seed=case.seed, instructions=case.instructions).over(family.info.defaults)
    return family.flow_task(voice, Chunk(case.text, options))


def same_tokens(family, voice, name, *, model=lambda same: same, plan=lambda same: same):
    expected = upstream(family, name)["tokens"].tolist()
    return tokens_agree(model(family.load_language_model()), plan(plan_for(family, voice, name)), expected)


def mel_error(family, voice, name=SHORT, *, network=lambda same: same, task=lambda same: same):
    """From upstream's tokens, with full attention."""
    expected = upstream(family, name)
    made = task(plan_for(family, voice, name).flow_task(expected["tokens"].tolist()))
    return error(solved(network(family.load_network()), family.load_conditioning(CPU, "fp32"), made), expected["mel"])


def spoil_encoder(monkeypatch, wrong):
    """Have `wrong` change each encoder that is loaded."""

    def load_state_dict(encoder, weights, assign):
        torch.nn.Module.load_state_dict(encoder, weights, assign=assign)
        wrong(encoder.requires_grad_(False))

    monkeypatch.setattr(TokenEncoder, "load_state_dict", load_state_dict)
