"""Files that hold more than a model, or less: one with its vocoder, and an adapter."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.family import F5
from f5serve.families.f5.locate import locate
from tests.families.f5.helpers import loaded, vocoder_of

LAYER = "transformer.transformer_blocks.0.attn.to_q"
MERGE_IT = r"LoRA adapter.*Merge it"


@pytest.mark.parametrize("form", ["as published", "not compiled", "pickled"])
def test_a_file_with_a_vocoder_loads_with_it(micro_model, bundle, form):
    path = bundle / "model.safetensors"
    if form == "not compiled":
        save_file({name.replace("_orig_mod.", ""): value.clone() for name, value in load_file(path).items()}, path)
    elif form == "pickled":
        torch.save({"model_state_dict": load_file(path)}, path := bundle / "model.pt")
    own, other = vocoder_of(Settings(str(path))), vocoder_of(micro_model)
    torch.testing.assert_close(
        own.reference().state_dict(), {name: -value for name, value in other.reference().state_dict().items()}
    )
    assert own.fingerprint != other.fingerprint
    torch.testing.assert_close(
        loaded(Settings(str(path))).load_network().weights, loaded(micro_model).load_network().weights
    )


def test_a_named_vocoder_wins(micro_model, bundle):
    named = vocoder_of(Settings(str(bundle), vocoder=str(bundle / "vocos")))
    assert named.fingerprint == vocoder_of(micro_model).fingerprint


@pytest.mark.parametrize(
    "name",
    [
        f"base_model.model.{LAYER}.lora_A.weight",
        f"{LAYER}.lora_B.default.weight",
        f"ema_model.{LAYER}.lora_A",
        f"{LAYER}.lora.down.weight",
        f"{LAYER}.up.weight",
        f"{LAYER}.lokr_w1",
        "lora_unet_transformer_blocks_0_attn_to_q.lora_down.weight",
    ],
)
@pytest.mark.parametrize("key", [None, "model_state_dict", "adapter"])
def test_an_adapter_is_named_as_one(tmp_path, name, key):
    weights = {name: torch.ones(4, 64)}
    torch.save({key: weights, "step": 3} if key else weights, tmp_path / "tuned.pt")
    for load in (locate, loaded, lambda settings: F5(settings).load_network()):
        with pytest.raises(InputError, match=MERGE_IT):
            load(Settings(str(tmp_path / "tuned.pt")))


@pytest.mark.parametrize(
    ("name", "save"), [("adapter_model.safetensors", save_file), ("adapter_model.bin", torch.save)]
)
def test_so_is_its_folder(tmp_path, name, save):
    save({f"base_model.model.{LAYER}.lora_A.weight": torch.ones(4, 64)}, tmp_path / name)
    torch.save({"state": {}, "param_groups": []}, tmp_path / "optimizer.pt")
    with pytest.raises(InputError, match=MERGE_IT):
        locate(Settings(str(tmp_path)))


def test_a_model_is_refused_until_its_adapter_is_merged(folder):
    adapter, path = {f"{LAYER}.lora_A.weight": torch.ones(4, 64)}, folder / "model.safetensors"
    torch.save(adapter, folder / "adapter_model.bin")
    assert loaded(Settings(str(folder))).checkpoint.spec.dim == 64
    save_file(load_file(shutil.copy(path, folder / "base")) | adapter, path)
    with pytest.raises(InputError, match=MERGE_IT):
        loaded(Settings(str(folder)))
