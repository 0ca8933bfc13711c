"""Our DiT, UNetT and sampler against those of the `f5-tts` package, in float32, with every parameter random."""

from dataclasses import dataclass, replace
from typing import Any

import pytest
import torch

from f5serve import demo
from f5serve.bench.upstream import import_upstream, load_upstream
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.engine.parity import speech_mel
from f5serve.engine.registry import open_torch_engine
from f5serve.families.base import FlowTask
from f5serve.families.f5.config import read_config
from f5serve.families.f5.family import F5, make_task
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.nn.layout import Layout
from f5serve.runtime.sampler import Sampler
from f5serve.streaming.model_info import F5_TTS
from f5serve.vocoders import bigvgan
from f5serve.vocoders.vocos import MEL
from tests.support.folders import edit
from tests.upstream.oracle import TOLERANCE, packaged, random_cfm, relative_error, stock_config, stock_vocab

pytestmark = pytest.mark.slow

NARROW = {"dim": 128, "depth": 2, "heads": 2, "text_dim": 48, "conv_layers": 2}
E2 = {"dim": 128, "depth": 4, "heads": 2}
CONFIGS = {
    "v1": ("F5TTS_v1_Base", NARROW),
    "v0": ("F5TTS_Base", NARROW),
    "qk_norm": ("F5TTS_v1_Base", NARROW | {"qk_norm": "rms_norm"}),
    "v0 with qk_norm": ("F5TTS_Base", NARROW | {"qk_norm": "rms_norm"}),
    "long skip": ("F5TTS_v1_Base", NARROW | {"long_skip_connection": True}),
    "text upsampling": ("F5TTS_v1_Base", NARROW | {"text_embedding_average_upsampling": True}),
    "no text blocks": ("F5TTS_v1_Base", NARROW | {"conv_layers": 0, "text_dim": None}),
    "narrow heads": ("F5TTS_Base", NARROW | {"heads": 3, "dim_head": 32, "pe_attn_head": 2, "ff_mult": 1.5}),
    "v0 at the width of Small": ("F5TTS_Small", {"depth": 1, "conv_layers": 1}),
    "E2": ("E2TTS_Base", E2),
    "E2 with added skips and qk_norm": ("E2TTS_Base", E2 | {"skip_connect_type": "add", "qk_norm": "rms_norm"}),
    "E2 with text blocks and no skips": ("E2TTS_Base", NARROW | {"skip_connect_type": "none", "pe_attn_head": None}),
}
TEXT = "Some call me nature, 你好。"


@dataclass(frozen=True, kw_only=True)
class Task(FlowTask):
    options: Options  # for upstream, which makes its own grid and weights


@dataclass(frozen=True)
class Pair:
    theirs: Any
    settings: Settings

    def ours(self):
        family = F5(self.settings)
        engine = open_torch_engine(family.load_network(), self.settings)
        return Sampler(engine, family.load_conditioning(engine.device, engine.precision))

    def task(self, frames, **options):
        spelt = import_upstream("f5_tts.model.utils").convert_char_to_pinyin([TEXT])[0]
        tokens = [self.theirs.vocab_char_map.get(token, 0) for token in spelt]
        prompt, options = speech_mel(100 + frames // 3, MEL)[100:], Options(seed=5, **options).over(F5_TTS.defaults)
        return Task(**vars(make_task(prompt, len(prompt), frames, tokens, options)), options=options)


def make_pair(folder, name, changes):
    theirs = random_cfm(stock_config(name, **changes), folder)
    config = str(folder / "training.yaml") if changes else name
    return Pair(theirs, Settings(str(folder), config=config, vocab=str(stock_vocab()), device="cpu"))


@pytest.fixture(scope="module", params=CONFIGS)
def pair(request, tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("model"), *CONFIGS[request.param])


@pytest.fixture(scope="module")
def v1(tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("model"), *CONFIGS["v1"])


def step_error(pair, sampler, frames, time=0.37):
    task = pair.task(frames)
    flow = sampler.start(sampler.prepare(task))
    found = sampler.engine.velocity(
        flow.state.repeat(2, 1), flow.condition, torch.full((2,), time), Layout((frames, frames))
    )
    prompt = torch.nn.functional.pad(task.prompt, (0, 0, 0, frames - len(task.prompt)))
    expected = pair.theirs.transformer(
        flow.state[None], prompt[None], torch.tensor([task.conditions]), torch.tensor(time), cfg_infer=True
    )
    return max(map(relative_error, found.chunk(2), expected))


def sampler_errors(pair, sampler, tasks):
    """Of the new frames, since both copy the prompt. Ours are sampled together, and upstream's one by one."""
    errors = []
    for task, found in zip(tasks, sampler.sample(tasks), strict=True):
        options, known = task.options, len(task.prompt)
        expected, _ = pair.theirs.sample(
            task.prompt[None],
            torch.tensor([task.conditions]),
            task.frames,
            steps=options.steps,
            cfg_strength=options.cfg_strength,
            sway_sampling_coef=options.sway,
            seed=options.seed,
        )
        assert torch.equal(found[:known], expected[0, :known])
        errors.append(relative_error(found[known:], expected[0, known:]))
    return errors


def test_one_step(pair):
    assert step_error(pair, pair.ours(), frames=101) < TOLERANCE


def test_the_whole_sampler_in_a_mixed_batch(pair):
    tasks = [pair.task(59, steps=5), pair.task(40, steps=3)]
    assert max(sampler_errors(pair, pair.ours(), tasks)) < TOLERANCE


@pytest.mark.parametrize(
    "options",
    [
        *({"steps": steps} for steps in (1, 6, 7, 8, 10, 12, 16, 24, 32)),
        {"steps": 4, "cfg_strength": 0},
        {"steps": 4, "cfg_strength": 3.5},
        {"steps": 4, "sway": 0},
        {"steps": 7, "sway": 0.6},
    ],
    ids=str,
)
def test_every_grid_and_guidance(v1, options):
    assert max(sampler_errors(v1, v1.ours(), [v1.task(48, **options)])) < TOLERANCE


def test_the_longest_sequence(v1):
    assert step_error(v1, v1.ours(), frames=4096) < TOLERANCE


@pytest.mark.parametrize("name", ["F5TTS_v1_Base", "F5TTS_v1_Small"])
def test_at_full_size(name, tmp_path):
    pair = make_pair(tmp_path, name, {})
    sampler = pair.ours()
    (tmp_path / "model.safetensors").unlink()  # pytest keeps its last three runs' files
    assert step_error(pair, sampler, frames=37) < TOLERANCE
    assert max(sampler_errors(pair, sampler, [pair.task(37, steps=2)])) < TOLERANCE


@pytest.mark.parametrize(("variant", "other"), [("v0", "v1"), ("v1", "v0")])
def test_the_comparison_fails_when_v0_and_v1_are_swapped(variant, other, tmp_path):
    pair = make_pair(tmp_path, *CONFIGS[variant])
    right, wrong = (Pair(pair.theirs, replace(pair.settings, config=None, variant=v)).ours() for v in (variant, other))
    assert step_error(pair, right, frames=101) < TOLERANCE
    assert step_error(pair, wrong, frames=101) > 100 * TOLERANCE
    assert min(sampler_errors(pair, wrong, [pair.task(59, steps=5)])) > 100 * TOLERANCE


def test_e2_needs_no_config_and_the_comparison_fails_if_every_head_is_rotated(tmp_path):
    pair = make_pair(tmp_path, *CONFIGS["E2"])
    right = Pair(pair.theirs, replace(pair.settings, config=None)).ours()
    edit(tmp_path / "training.yaml", "pe_attn_head: 1", "pe_attn_head: null")
    wrong = pair.ours()
    assert step_error(pair, right, frames=101) < TOLERANCE
    assert step_error(pair, wrong, frames=101) > 100 * TOLERANCE


def test_the_demo_voice_which_is_trained():
    settings = Settings("demo", device="cpu")
    pair = Pair(load_upstream(settings), settings)
    tokens = [pair.theirs.vocab_char_map[letter] for letter in demo.clip()[1][:25]]
    task = replace(pair.task(150, steps=5), conditions=tokens)
    assert max(sampler_errors(pair, pair.ours(), [task])) < TOLERANCE


@pytest.mark.parametrize("name", STOCK_SPECS)
def test_stock_names_mean_what_upstreams_configs_say(name):
    config = read_config(packaged(f"configs/{name.removesuffix('_bigvgan')}.yaml"))  # upstream swaps only its mel
    assert replace(config, mel=bigvgan.MEL if "bigvgan" in name else config.mel) == STOCK_SPECS[name]


def test_the_stock_vocabulary_gives_every_token_upstreams_id(v1):
    tokens = F5(v1.settings).checkpoint.vocabulary.tokens
    assert {token: index for index, token in enumerate(tokens)} == v1.theirs.vocab_char_map
