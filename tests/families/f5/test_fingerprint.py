"""The pinned digests were made by release 6db9aac. Users' stored chunks are found by them, so never change one."""

from dataclasses import dataclass, fields, replace

import pytest
import torch
from safetensors.torch import load_file

from f5serve.checkpoint.digest import digest_of
from f5serve.core.settings import Settings
from f5serve.families.f5.family import F5
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec

ODD = ModelSpec(96, 3, 3, 32, 80, 16, 0, 7, 2, False, True, True, True, "legacy-pinyin")


@pytest.mark.parametrize(
    ("spec", "pinned"),
    [
        (STOCK_SPECS["F5TTS_v1_Base"], "e871c368e76e1975"),
        (STOCK_SPECS["F5TTS_Base"], "0903d1c073badc63"),
        (STOCK_SPECS["F5TTS_v1_Small"], "a8356eec919eefc2"),
        (STOCK_SPECS["F5TTS_Small"], "48c65ac08b0ae512"),
        (ODD, "b5026a5d97d05eca"),
    ],
)
def test_specs(spec, pinned):
    assert digest_of(spec.identity).startswith(pinned)


@pytest.mark.parametrize(("variant", "pinned"), [(None, "c2a42abd2fea51a0"), ("v0", "04ed7ec6b28e86ae")])
def test_the_demo(variant, pinned):
    assert F5(Settings("demo", variant=variant)).fingerprint.startswith(pinned)


@pytest.mark.parametrize(
    ("in_training", "weights", "pinned"),
    [(True, "ema", "820e7eddef61cdd3"), (True, "raw", "d1530982919bdac6"), (False, "ema", "6a2b298733eb93d8")],
)
def test_each_choice_of_weights(folder, monkeypatch, in_training, weights, pinned):
    monkeypatch.setattr("f5serve.families.f5.checkpoint.file_digest", lambda _: "0" * 64)  # pickles vary by version
    ema = load_file(folder / "model.safetensors")
    raw = {name.removeprefix("ema_model."): value for name, value in ema.items()}
    torch.save({"ema_model_state_dict": ema, "model_state_dict": raw} if in_training else raw, folder / "m.pt")
    assert F5(Settings(str(folder / "m.pt"), weights=weights)).fingerprint.startswith(pinned)


def test_a_new_name_or_field_changes_nothing():
    @dataclass(frozen=True)
    class Renamed(ModelSpec):
        backbone: str = "DiT"

    assert Renamed().identity == ModelSpec().identity


def test_every_field_counts():
    """A field that is added later must join the identity wherever it differs from its default."""
    spec = ModelSpec()
    mels = [replace(spec.mel, **{each.name: 12_345}) for each in fields(spec.mel)]
    mels.append(STOCK_SPECS["F5TTS_Base_bigvgan"].mel)
    others = [replace(spec, **{each.name: 12_345}) for each in fields(spec) if each.name != "mel"]
    assert spec.identity not in [other.identity for other in [*others, *(replace(spec, mel=mel) for mel in mels)]]
