"""A stage of either version against upstream's stored result, with room for one switch to be wrong."""


import numpy as np
import torch

from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.engine.eager import EagerEngine
from f5serve.families.cosyvoice.encoder import TokenEncoder
from f5serve.nn.decoder import Decoder
from f5serve.nn.sampling import choose
from f5serve.runtime.sampler import Sampler
from tests.families.cosyvoice.cases import CASES, CASES_2, UPSTREAM

CPU = torch.device("cpu")
BOUND = 1e-4
# HiFT's phase is a running sum, so a mel's last bit moves upstream's own samples by 4e-5 within four seconds.
END_TO_END_BOUND = 1e-3
SHORT = "instruct"


def upstream(family, name):
    return np.load(UPSTREAM / {2: "2", 3: ""}[family.version.number] / f"{name}.npz")


def error(found, expected):
    assert found.shape == expected.shape
    return float(np.abs(np.asarray(found) - expected).max())


def plan_for(family, voice, name):
    case = {2: CASES_2, 3: CASES}[family.version.number][name]
    options = Options(seed=case.seed, instructions=case.instructions).over(family.info.defaults)
    return family.flow_task(voice, Chunk(case.text, options))


def tokens_agree(family, voice, name, *, model=lambda same: same, plan=lambda same: same):
    """With no cache, and only as far as the first token that differs."""
    model, plan = model(family.load_language_model()), plan(plan_for(family, voice, name))
    decoder, task, expected = Decoder(model, CPU), plan.task, upstream(family, name)["tokens"].tolist()
    outputs, kept = [], []
    for draws in task.draws().tolist():
        ids = torch.tensor([*task.prompt, *(model.spec.first_output + output for output in outputs)])
        token = choose(decoder.logits(ids, len(ids) - 1)[0], outputs, task.least, draws, model.sampling)
        if token in model.sampling.stops or kept != expected[: len(kept)]:
            break
        outputs.append(token)
        kept = plan.keep(outputs)
    return kept == expected


def mel_error(family, voice, name=SHORT, *, network=lambda same: same, task=lambda same: same):
    """From upstream's tokens, with full attention."""
    engine = EagerEngine(network(family.load_network()), CPU, "fp32", 8_192)
    made = task(plan_for(family, voice, name).flow_task(upstream(family, name)["tokens"].tolist()))
    [found] = Sampler(engine, family.load_conditioning(CPU, "fp32")).sample([made])
    return error(found[made.speech_start :].T, upstream(family, name)["mel"])


def spoil_encoder(monkeypatch, wrong):
    """Have `wrong` change each encoder that is loaded."""

    def load_state_dict(encoder, weights, assign):
        torch.nn.Module.load_state_dict(encoder, weights, assign=assign)
        wrong(encoder.requires_grad_(False))

    monkeypatch.setattr(TokenEncoder, "load_state_dict", load_state_dict)
