"""Checkpoints in each form that upstream saves, and the ways in which they are broken."""

import logging
import os
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from f5serve.checkpoint import digest
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.family import F5
from tests.families.f5.helpers import loaded, vocoder_of

QUERY = "ema_model.transformer.transformer_blocks.1.attn.to_q.weight"
STRAY = {
    "initted": torch.tensor(True),
    "step": torch.tensor(1200),
    "ema_model.mel_spec.mel_stft.mel_scale.fb": torch.ones(513, 100),
    "ema_model.mel_spec.mel_stft.spectrogram.window": torch.ones(1024),
}


@pytest.fixture
def ema(folder):
    return {name: value.clone() for name, value in load_file(folder / "model.safetensors").items()}


def raw(state, prefix=""):
    return {prefix + name.removeprefix("ema_model."): value for name, value in state.items()}


def training(ema, online):
    optimiser = {"state": {0: {"exp_avg": torch.ones(3)}}, "param_groups": [{"lr": 1e-5, "betas": (0.9, 0.999)}]}
    rest = {"optimizer_state_dict": optimiser, "scheduler_state_dict": {"last_epoch": 3}, "update": 1200}
    return {"ema_model_state_dict": ema | STRAY, "model_state_dict": raw(online)} | rest


def saved(folder, name, contents, **settings):
    (save_file if name.endswith(".safetensors") else torch.save)(contents, folder / name)
    return Settings(str(folder / name), **settings)


def weights_of(family):
    return family.load_network().weights, family.checkpoint.text_encoder_weights()


def assert_same(found, expected):
    assert found.checkpoint.spec == expected.checkpoint.spec
    torch.testing.assert_close(weights_of(found), weights_of(expected), rtol=0, atol=0)


FORMS = {
    "training.pt": lambda ema: training(ema, ema),
    "pruned.pt": lambda ema: {"ema_model_state_dict": ema | STRAY},
    "pruned to raw.pt": lambda ema: {"ema_model_state_dict": raw(ema)},
    "raw.pt": lambda ema: {"model_state_dict": raw(ema)},
    "bare.pth": raw,
    "several GPUs.pt": lambda ema: {"model_state_dict": raw(ema, "module.")},
    "compiled.pt": lambda ema: {"model_state_dict": raw(ema, "_orig_mod.")},
    "stray.safetensors": lambda ema: ema | STRAY,
    "raw.safetensors": raw,
    "no rotary.safetensors": lambda ema: {name: value for name, value in ema.items() if "rotary" not in name},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMS)
def test_every_form_loads_to_the_same_tensors(micro_model, folder, ema, name):
    assert_same(loaded(saved(folder, name, FORMS[name](ema))), loaded(micro_model))


def test_a_file_is_read_by_its_contents_whatever_its_suffix(micro_model, folder, ema):
    torch.save(ema, folder / "old.safetensors", _use_new_zipfile_serialization=False)
    (folder / "model.safetensors").rename(folder / "new.pt")
    for name in ("old.safetensors", "new.pt"):
        assert_same(loaded(Settings(str(folder / name))), loaded(micro_model))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_files_load_as_float32(micro_model, folder, ema, dtype):
    found = loaded(saved(folder, "half.pt", {name: value.to(dtype) for name, value in ema.items()}))
    expected = {name: value.to(dtype).float() for name, value in loaded(micro_model).load_network().weights.items()}
    torch.testing.assert_close(found.load_network().weights, expected, rtol=0, atol=0)


def test_ema_is_the_default_and_raw_can_be_chosen(micro_model, folder, ema, caplog):
    caplog.set_level(logging.INFO, "f5serve")
    settings = saved(folder, "both.pt", training(ema, {name: 2 * value for name, value in ema.items()}))
    default, online = loaded(settings), loaded(replace(settings, weights="raw"))
    assert [message.rpartition(", ")[2] for message in caplog.messages] == ["EMA weights", "raw weights"]
    assert_same(default, loaded(micro_model))
    assert torch.equal(
        online.load_network().weights["output.weight"], 2 * default.load_network().weights["output.weight"]
    )
    assert online.fingerprint != default.fingerprint


def test_raw_weights_are_refused_where_there_are_none(micro_model):
    with pytest.raises(InputError, match="holds only EMA weights"):
        loaded(replace(micro_model, weights="raw"))


FAULTS = {
    r"missing: transformer_blocks\.1\.attn\.to_q\.weight$": lambda ema: {n: w for n, w in ema.items() if n != QUERY},
    r"unknown: lora\.down$": lambda ema: ema | {"ema_model.transformer.lora.down": torch.ones(2)},
    r"to_q\.weight has the shape \[64, 32\], not \[64, 64\]": lambda ema: ema | {QUERY: torch.ones(64, 32)},
    r"to_q\.weight is torch\.int8": lambda ema: ema | {QUERY: ema[QUERY].to(torch.int8)},
    r"NaN or infinity: transformer_blocks\.1\.attn\.to_q": lambda ema: ema | {QUERY: ema[QUERY] * torch.nan},
    r"depth is 1, but .*config\.yaml has 2": lambda ema: {n: w for n, w in ema.items() if "r_blocks.1." not in n},
    "backbone is MMDiT": lambda ema: ema | {"ema_model.transformer.audio_embed.linear.weight": torch.ones(2)},
    "'epoch' is not a weight": lambda ema: {"epoch": 3, "state_dict": ema},
    "holds a list": lambda ema: list(ema.values()),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_wrong_weight_is_named(folder, ema, message):
    with pytest.raises(InputError, match=message):
        loaded(saved(folder, "broken.pt", FAULTS[message](ema)))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>Sign in</title>", "neither a safetensors nor a PyTorch file"),
        (b"", "neither a safetensors nor a PyTorch file"),
    ],
)
def test_a_file_that_is_no_checkpoint(folder, contents, message):
    (folder / "model.safetensors").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        loaded(Settings(str(folder)))


@pytest.mark.parametrize("name", ["cut.pt", "cut.safetensors"])
def test_a_download_that_was_cut_short(folder, ema, name):
    settings = saved(folder, name, ema)
    os.truncate(settings.model, 100_000)
    with pytest.raises(InputError, match=f"Cannot read the weights in .*{name}"):
        loaded(settings)


def test_a_pickle_never_runs_code(folder, ema):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    with pytest.raises(InputError, match="could run code"):
        loaded(saved(folder, "code.pt", ema | {"extra": MakesFolder()}))
    assert not (folder / "ran").exists()


def test_loaded_weights_outlive_their_file_being_overwritten(micro_model, folder):
    weights, path = weights_of(F5(Settings(str(folder)))), folder / "model.safetensors"
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(weights, weights_of(F5(micro_model)), rtol=0, atol=0)


def test_parts_of_two_versions_of_a_file_are_never_mixed(folder, ema):
    family = loaded(Settings(str(folder)))
    saved(folder, "model.safetensors", {name: -value for name, value in ema.items()})
    with pytest.raises(InputError, match="changed while it was being loaded"):
        family.load_network()


def test_a_broken_text_encoder_shows_before_an_engine_is_built(folder, ema):
    ema["ema_model.transformer.text_embed.text_embed.weight"][3] = torch.inf
    family = F5(saved(folder, "broken.pt", ema))
    for load in (family.load_network, lambda: family.load_conditioning(torch.device("cpu"), "fp32")):
        with pytest.raises(InputError, match="NaN or infinity: text_embed"):
            load()


def test_the_dit_alone_needs_no_vocabulary(micro_model, folder):
    (folder / "vocab.txt").unlink()
    assert_same(F5(Settings(str(folder))), loaded(micro_model))


def test_the_fingerprint_follows_the_contents_and_not_the_path(micro_model, folder, ema):
    original = loaded(micro_model).fingerprint
    assert loaded(Settings(str(folder))).fingerprint == original
    assert loaded(Settings(str(folder), variant="v0")).fingerprint != original
    assert loaded(saved(folder, "model.safetensors", ema | {QUERY: -ema[QUERY]})).fingerprint != original


def test_a_large_files_digest_is_remembered_until_it_is_replaced(tmp_path, monkeypatch):
    reads, read = [], digest._sha256
    monkeypatch.setattr(digest, "REMEMBER_FROM_BYTES", 1)
    monkeypatch.setattr(digest, "_sha256", lambda path: reads.append(path) or read(path))
    path = tmp_path / "model.pt"
    path.write_bytes(b"first")
    first = digest.file_digest(path)
    assert (digest.file_digest(path), len(reads)) == (first, 1)
    path.write_bytes(b"second")
    assert digest.file_digest(path) != first


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("padding: center", "padding: same", "padding is same, but must be center"),
        ("sample_rate: 24000", "sample_rate: 44100", "sample_rate is 44100, but must be 24000"),
        ("MelSpectrogramFeatures", "EncodecFeatures", "EncodecFeatures, but must be"),
    ],
)
def test_a_vocos_that_would_sound_wrong_is_refused(folder, old, new, message):
    config = folder / "vocos/config.yaml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        vocoder_of(Settings(str(folder)))


def test_a_missing_vocos_weight_is_named(folder):
    weights = torch.load(folder / "vocos/pytorch_model.bin")
    del weights["head.out.bias"]
    torch.save(weights, folder / "vocos/pytorch_model.bin")
    with pytest.raises(InputError, match=r"missing: head\.out\.bias"):
        vocoder_of(Settings(str(folder)))
