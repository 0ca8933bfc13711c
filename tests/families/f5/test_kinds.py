"""E2-TTS, and models that are trained on BigVGAN's mel: how each is told, and what is refused."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from safetensors.torch import load_file, save_file

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.families.f5.checkpoint import log_once
from f5serve.families.f5.config import config_document
from f5serve.families.f5.family import F5
from f5serve.families.f5.seeded import write_small_model
from f5serve.runtime.synthesizer import Synthesizer
from f5serve.vocoders import bigvgan, vocos
from tests.families.f5.helpers import loaded

E2, BIGVGAN = "E2TTS_Base", "F5TTS_Base_bigvgan"


@pytest.mark.parametrize("name", [E2, BIGVGAN])
def test_the_speech_starts_where_upstream_cuts_and_its_info_agrees_with_its_vocoder(name, tmp_path):
    family = F5(write_small_model(tmp_path, name)).resolved()
    clip = Clip(*decode(demo.clip()[0]), demo.clip()[1])
    task = family.flow_task(family.prepare_voice(clip), Chunk("Hello.", Options(seed=1).over(family.info.defaults)))
    assert task.speech_start == len(prepare_reference(clip, 24_000)[0].samples) // 256
    assert family.info.lost_frames == family.info_without_weights().lost_frames == family.vocoder.lost_frames
    assert family.checkpoint.spec.mel == family.vocoder.mel == (bigvgan.MEL if name == BIGVGAN else vocos.MEL)


@pytest.mark.parametrize("name", [E2, BIGVGAN])
def test_it_speaks_and_only_vocos_loses_a_frame(name, tmp_path):
    synthesizer = Synthesizer.load(write_small_model(tmp_path, name).model, device="cpu")
    samples = synthesizer.speak("Hello there.", duration=0.8, steps=1).samples
    assert len(samples) == (75 if name == BIGVGAN else 74) * 256 and np.std(samples) > 1e-3


def test_e2_is_told_by_its_weights(tmp_path):
    settings = write_small_model(tmp_path, E2)
    with_config = loaded(settings).fingerprint
    (tmp_path / "config.yaml").unlink()
    assert F5(settings).resolved().fingerprint == with_config
    with pytest.raises(InputError, match="the backbone is UNetT, but F5TTS_Base has DiT"):
        loaded(replace(settings, config="F5TTS_Base"))


@pytest.mark.parametrize(
    ("dropped", "message"),
    [("layers.1.0.weight", "whether skip_connect_type is add or none"), ("layers.1.", "must have an even number")],
)
def test_an_e2_whose_skips_are_unclear_is_refused(tmp_path, dropped, message):
    settings, path = write_small_model(tmp_path, E2), tmp_path / "model.safetensors"
    (tmp_path / "config.yaml").unlink()
    save_file({name: weight.clone() for name, weight in load_file(path).items() if dropped not in name}, path)
    with pytest.raises(InputError, match=message):
        loaded(settings)


@pytest.mark.parametrize("config", ["none", "only arch"])
@pytest.mark.parametrize("vocoder", ["bigvgan", "its folder"])
def test_the_vocoder_gives_the_mel_where_no_config_does(tmp_path, config, vocoder):
    settings = write_small_model(tmp_path, BIGVGAN)
    whole = loaded(settings)
    expected = whole.fingerprint, whole.vocoder.fingerprint
    (tmp_path / "config.yaml").unlink()
    if config == "only arch":
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_document(whole.checkpoint.spec)["model"]["arch"]))
    named = loaded(replace(settings, variant="v0", vocoder=vocoder.replace("its folder", str(tmp_path / "bigvgan"))))
    assert (named.fingerprint, named.vocoder.fingerprint) == expected
    assert loaded(replace(settings, variant="v0")).fingerprint == whole.fingerprint  # by the folder beside it
    shutil.rmtree(tmp_path / "bigvgan")
    assert loaded(replace(settings, variant="v0")).fingerprint != whole.fingerprint


def test_a_vocoder_for_the_other_mel_is_refused_before_any_download(tmp_path, micro_model):
    settings = write_small_model(tmp_path, BIGVGAN)
    with pytest.raises(InputError, match=r"config\.yaml is for the mel of bigvgan, but the vocoder .* that of vocos"):
        F5(replace(settings, vocoder=f"{micro_model.model}/vocos")).resolved()
    with pytest.raises(InputError, match="F5TTS_v1_Base is for the mel of vocos, but the vocoder bigvgan reads"):
        F5(replace(settings, model="F5TTS_v1_Base", vocoder="bigvgan")).resolved()


def test_a_folder_named_like_a_vocoder_wins_over_the_name(tmp_path, micro_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(f"{micro_model.model}/vocos", "bigvgan")
    assert F5(replace(micro_model, model="demo", vocoder="bigvgan")).vocoder.spec.dim == 32


def test_a_missing_file_of_bigvgan_is_named(tmp_path):
    settings = write_small_model(tmp_path, BIGVGAN)
    (tmp_path / "bigvgan/config.json").unlink()
    with pytest.raises(InputError, match=r"must be a folder that holds config\.json and bigvgan_generator\.pt"):
        F5(settings).resolved()


def _bare(folder, name=BIGVGAN):
    """A model with no config."""
    settings = write_small_model(folder, name)
    (folder / "config.yaml").unlink()
    return replace(settings, variant="v0")


@pytest.fixture
def said(caplog):
    log_once.cache_clear()
    caplog.set_level(logging.INFO, "f5serve")
    return caplog


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("F5TTS_Base_bigvgan/model.safetensors", "bigvgan"),
        ("ckpts/f5tts_base_bigvgan.safetensors", "bigvgan"),
        ("F5TTS_v1_Small_bigvgan_pinyin_mine/model.safetensors", "bigvgan"),
        ("no_bigvgan/model.safetensors", "vocos (assumed: if it was trained for bigvgan, pass --vocoder bigvgan)"),
    ],
)
def test_upstreams_name_gives_the_vocoder_and_the_log_names_it(tmp_path, said, path, kind):
    settings = _bare((file := tmp_path / path).parent)
    shutil.rmtree(file.parent / "bigvgan")
    (file.parent / "model.safetensors").rename(file)
    assert F5(settings).checkpoint.spec.mel == (bigvgan.MEL if kind == "bigvgan" else vocos.MEL)
    assert said.messages[-1].endswith(f"vocoder {kind}, EMA weights")


def test_a_config_wins_over_a_name_or_a_folder(tmp_path, micro_model, said):
    write_small_model(folder := tmp_path / BIGVGAN, BIGVGAN)
    shutil.copytree(micro_model.model, folder, dirs_exist_ok=True)
    shutil.rmtree(folder / "vocos")
    assert loaded(replace(micro_model, model=str(folder))).fingerprint == loaded(micro_model).fingerprint
    assert "is named for bigvgan, but with" in said.text and "assumed" not in said.text


def test_a_bigvgan_folder_does_not_displace_a_models_own_vocos(tmp_path, bundle):
    (bundle / "config.yaml").unlink()
    settings = replace(_bare(tmp_path / "other"), model=str(bundle))
    expected = loaded(settings).fingerprint, F5(settings).vocoder.fingerprint
    shutil.rmtree(bundle / "vocos")
    shutil.copytree(tmp_path / "other/bigvgan", bundle / "bigvgan")
    assert (loaded(settings).fingerprint, F5(settings).vocoder.fingerprint) == expected


def test_with_both_folders_beside_it_a_model_keeps_vocos(tmp_path, micro_model):
    settings = _bare(tmp_path)
    shutil.copytree(f"{micro_model.model}/vocos", tmp_path / "vocos")
    assert F5(settings).checkpoint.spec.mel == F5(settings).vocoder.mel == vocos.MEL


def test_a_folder_with_only_bigvgans_config_lacks_bigvgans_weights(tmp_path, micro_model):
    settings = _bare(tmp_path)
    (folder := (tmp_path / "bigvgan").rename(tmp_path / "half")).joinpath("bigvgan_generator.pt").unlink()
    with pytest.raises(InputError, match=r"holds config\.json and bigvgan_generator\.pt$"):
        F5(replace(settings, vocoder=str(folder))).resolved()
    with pytest.raises(InputError, match=r"it lacks bigvgan_generator\.pt"):
        F5(replace(micro_model, vocoder=str(folder))).resolved()


@pytest.mark.parametrize("has_config", [True, False])
def test_e2_has_no_variant(tmp_path, said, has_config):
    settings = write_small_model(tmp_path, E2) if has_config else _bare(tmp_path, E2)
    with pytest.raises(InputError, match="an E2-TTS model, and --variant v1 is for F5-TTS"):
        F5(replace(settings, variant="v1")).resolved()
    loaded(settings)
    assert ": E2-TTS, 128 wide" in said.messages[-1]


def test_a_config_may_give_e2_other_switches(tmp_path):
    settings = write_small_model(tmp_path, E2)
    spec = loaded(settings).checkpoint.spec.as_variant("v1")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config_document(spec)))
    assert F5(settings).resolved().checkpoint.spec == spec
    with pytest.raises(InputError, match="--variant v0 is for F5-TTS"):
        loaded(replace(settings, variant="v0"))
