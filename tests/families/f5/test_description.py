"""What tells us how to read the weights: the model's name, its variant, its config and its vocabulary."""

import codecs
import re
import shutil
from dataclasses import replace

import pytest
import yaml

from f5serve.core.errors import InputError
from f5serve.core.settings import Settings
from f5serve.families.f5.config import config_document, read_config
from f5serve.families.f5.locate import locate
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec
from f5serve.vocoders.vocos import VocosSpec
from tests.families.f5.helpers import loaded, vocoder_of

MICRO = ModelSpec(dim=64, depth=1, heads=1, ff_dim=64, text_dim=16, text_layers=1)


def seeded(folder, **changes):
    return write_seeded_model(folder, replace(MICRO, **changes), VocosSpec(dim=8, ff_dim=8, depth=1))


def test_the_variant_is_never_guessed(folder):
    (folder / "config.yaml").unlink()
    with pytest.raises(InputError, match=r"v0 or a v1 model.*--variant v0.*--variant v1.*--config"):
        loaded(Settings(str(folder)))
    v0, v1 = (loaded(Settings(str(folder), variant=variant)).checkpoint.spec for variant in ("v0", "v1"))
    assert (v0.rotated_heads, v0.text_masking, v1.rotated_heads, v1.text_masking) == (1, False, None, True)


def test_sizes_and_switches_are_read_from_the_weights(tmp_path):
    changes = {"dim": 96, "heads": 3, "head_dim": 32, "ff_dim": 80, "qk_norm": True, "long_skip": True, "depth": 11}
    settings = seeded(tmp_path, **changes)
    (tmp_path / "config.yaml").unlink()
    assert loaded(replace(settings, variant="v1")).checkpoint.spec == replace(MICRO, **changes)


def test_a_variant_overrides_a_config_with_a_warning(folder, caplog):
    assert loaded(Settings(str(folder), variant="v0")).checkpoint.spec.rotated_heads == 1
    assert "--variant v0 overrides" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"model": "F5TTS_v1_base"},
            "not a file, a folder, hf://org/repo/file or one of demo, F5TTS_v1_Base, .*E2TTS_Base",
        ),
        ({"model": ""}, "not a file"),
        ({"model": "hf://org/repo"}, "Write it as hf://org/repo/file"),
        ({"model": "hf://org/repo/../../model.pt"}, "does not name a file"),
        ({"model": "F5TTS_Small"}, "publishes no weights for F5TTS_Small.*--config F5TTS_Small"),
        ({"model": "F5TTS_Base", "variant": "v1"}, "F5TTS_Base is not a v1 model"),
        ({"model": "demo", "vocab": "absent.txt"}, "--vocab names absent.txt"),
        ({"model": "demo", "config": "absent.yaml"}, "--config names absent.yaml"),
        ({"model": "demo", "vocoder": "absent"}, "must be a folder that holds config.yaml and pytorch_model.bin"),
    ],
)
def test_a_wrong_name_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        locate(Settings(**settings))


def test_a_stock_config_must_agree_with_the_weights(micro_model):
    with pytest.raises(InputError, match="dim is 64, but F5TTS_Base has 1024"):
        loaded(replace(micro_model, config="F5TTS_Base"))


def test_a_folder_must_hold_one_checkpoint(folder):
    shutil.copy(folder / "model.safetensors", folder / "._model.safetensors")  # as macOS leaves in archives
    assert locate(Settings(str(folder)))[0].weights.name == "model.safetensors"
    (folder / "._model.safetensors").rename(folder / "model_last.pt")
    with pytest.raises(InputError, match=r"several checkpoints \(model.safetensors, model_last.pt\)"):
        locate(Settings(str(folder)))


def test_the_one_line_config_of_a_community_model(tmp_path):
    line = '{"dim": 768, "depth": 18, "heads": 12, "ff_mult": 2, "text_dim": 512, "conv_layers": 4, '
    (tmp_path / "arch.json").write_text(line + '"text_mask_padding": False, "pe_attn_head": 1}', encoding="utf-8-sig")
    assert read_config(tmp_path / "arch.json") == STOCK_SPECS["F5TTS_Small"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("backbone: DiT", "backbone: MMDiT", "backbone must be one of DiT, UNetT"),
        ("backbone: DiT", "backbone: UNetT", "unknown keys: long_skip_connection"),
        ("mel_spec_type: vocos", "mel_spec_type: hifigan", "mel_spec_type must be one of vocos, bigvgan"),
        ("rate: 24000", "rate: 16000", "target_sample_rate is 16000, but must be 24000"),
        ("rate: 24000", "rate: '16000'", "target_sample_rate is 16000, but must be 24000"),
        ("tokenizer: pinyin", "tokenizer: byte", "tokenizer must be one of"),
        ("pe_attn_head", "pe_attn_heads", "unknown keys: pe_attn_heads"),
        ("text_mask_padding: true", "text_mask_padding: 'no'", "must be true or false"),
        ("depth: 2", "depth: two", "depth must be a whole number"),
        ("arch:", "arch: [", "not valid YAML"),
        ("model:", "other:", "the model section is missing"),
    ],
)
def test_a_config_that_cannot_be_served_names_its_key(folder, old, new, message):
    config = folder / "config.yaml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"config.yaml.*{message}"):
        loaded(Settings(str(folder)))


def test_a_vocabulary_of_the_wrong_size_is_refused_with_both_counts(micro_model, tmp_path):
    settings = replace(seeded(tmp_path, vocab_size=2585), vocab=f"{micro_model.model}/vocab.txt")
    with pytest.raises(InputError, match=r"2,586 text embedding rows.*has 2,545"):
        loaded(settings)


def test_a_missing_vocabulary_names_the_stock_one(folder):
    (folder / "vocab.txt").unlink()
    with pytest.raises(InputError, match=r"--vocab hf://SWivid/F5-TTS/F5TTS_v1_Base/vocab\.txt"):
        loaded(Settings(str(folder)))


SAVED_AS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "a byte-order mark": lambda data: codecs.BOM_UTF8 + data,
    "no final newline": lambda data: data.removesuffix(b"\n"),
    "all three": lambda data: codecs.BOM_UTF8 + data.removesuffix(b"\n").replace(b"\n", b"\r\n"),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "blank lines at the end": lambda data: data + b"\n\n",
    "trailing spaces": lambda data: data.replace(b"\n", b"  \r\n"),
    "trailing tabs": lambda data: data.replace(b"\n", b"\t\n"),
    "some trailing spaces": lambda data: data.replace(b"a\n", b"a \t\n").replace(b" \n", b"   \n") + b" \n",
    "its space trimmed": lambda data: data.removeprefix(b" "),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_vocabulary_reads_the_same_however_it_was_saved(tmp_path, form):
    tokens = (" ", "a", "\t", "\xa0", "\x85", "\u2028", "\u3000", "ä", "hao3", "z")
    settings = seeded(tmp_path, vocab_size=len(tokens))
    (tmp_path / "vocab.txt").write_bytes(SAVED_AS[form]("".join(f"{token}\n" for token in tokens).encode()))
    vocabulary = loaded(settings).checkpoint.vocabulary
    assert vocabulary.tokens == tokens
    assert vocabulary.encode("a z") == [1, 0, 9]


def test_a_token_that_differs_only_by_a_space_keeps_its_own_row(tmp_path):
    settings = seeded(tmp_path, vocab_size=4)
    (tmp_path / "vocab.txt").write_text(" \na\na \nb \n")
    assert loaded(settings).checkpoint.vocabulary.tokens == (" ", "a", "a ", "b")


@pytest.mark.parametrize(
    ("old", "new"),
    [(r": ([\d.]+|true|false|null)$", r': "\1"'), (r": (\d+)$", r": \1.0"), ("null", "None"), ("true", "'True'")],
)
def test_quoted_values_in_configs_read_as_bare_ones(micro_model, folder, old, new):
    for config in (folder / "config.yaml", folder / "vocos/config.yaml"):
        config.write_text(re.sub(old, new, config.read_text(), flags=re.MULTILINE))
    for load in (loaded, vocoder_of):
        assert load(Settings(str(folder))).fingerprint == load(micro_model).fingerprint


def test_the_tokenizer_setting_overrides_the_config_and_can_be_written_in_one(micro_model, folder):
    legacy = loaded(replace(micro_model, tokenizer="legacy-pinyin"))
    assert legacy.checkpoint.vocabulary.encode("a-bc") == [ord(token) - 32 for token in "a- bc"]
    assert legacy.fingerprint != loaded(micro_model).fingerprint
    (folder / "config.yaml").write_text(yaml.safe_dump(config_document(legacy.checkpoint.spec)))
    assert loaded(Settings(str(folder))).fingerprint == legacy.fingerprint
