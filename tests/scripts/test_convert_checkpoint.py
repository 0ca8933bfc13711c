import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from f5serve import demo
from f5serve.families.f5.family import F5
from f5serve.families.f5.seeded import write_seeded_model, write_small_model
from f5serve.families.f5.spec import STOCK_SPECS, ModelSpec
from f5serve.vocoders.vocos import VocosSpec
from tests.support.disk import room_for

pytestmark = pytest.mark.slow

SPEC = ModelSpec(dim=64, depth=2, heads=4, ff_dim=128, text_dim=32, text_layers=1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_seeded_model(tmp_path_factory.mktemp("model"), SPEC, VocosSpec(dim=8, ff_dim=8, depth=1))


@pytest.fixture
def convert(script, model):
    """With ckpts/model_last.pt as training leaves it: no config or vocabulary is beside it."""
    ema = load_file(Path(model.model, "model.safetensors"))
    raw = {name.removeprefix("ema_model."): 2 * weight for name, weight in ema.items()}
    Path("ckpts").mkdir()
    torch.save({"ema_model_state_dict": ema, "model_state_dict": raw}, "ckpts/model_last.pt")
    return partial(script, "convert_checkpoint.py")


def written(folder="tllm_checkpoint"):
    return json.loads(Path(folder, "config.json").read_text()), load_file(Path(folder, "rank0.safetensors"))


@pytest.mark.parametrize("flag", ["--timm_ckpt", "--pytorch_ckpt"])
def test_upstreams_command_old_and_new(convert, model, flag, monkeypatch):
    monkeypatch.setitem(STOCK_SPECS, "F5TTS_Base", SPEC.as_variant("v0"))
    others = ["--model_name", "F5TTS_Base", "--dtype", "float32", "--tp_size", 1, "--workers", 4]
    assert convert(flag, "ckpts/model_last.pt", "--output_dir", "new/trtllm_ckpt", *others).status == 0
    Path("plain").touch()
    assert {file.stat().st_mode for file in Path("new/trtllm_ckpt").iterdir()} == {Path("plain").stat().st_mode}
    config, weights = written("new/trtllm_ckpt")
    assert (config["hidden_size"], config["num_attention_heads"], config["rotated_heads"]) == (64, 4, 1)
    expected = F5(model).load_network().weights
    assert weights.keys() == expected.keys()
    assert all(torch.equal(weights[name].flatten(), expected[name].flatten()) for name in expected)


@pytest.mark.parametrize(
    ("flags", "rotated"),
    [
        ("--variant v0", 1),
        ("--variant v1", 4),
        ("--text_mask_padding True --hidden_size 64 --depth 2 --num_heads 4 --dim_head 64 --ff_mult 2", 4),
        ("--text_mask_padding false --pe_attn_head 1 --text_dim 32 --conv_layers 1", 1),
        ("--pe_attn_head 2", 2),
    ],
)
def test_the_variant_comes_from_our_flag_or_upstreams(convert, flags, rotated):
    assert convert(*flags.split()).status == 0
    config, weights = written()
    assert (config["rotated_heads"], config["dtype"], weights["output.weight"].dtype) == (
        rotated,
        "float16",
        torch.half,
    )


def test_the_variant_is_measured_where_there_is_a_vocabulary(convert, caplog):
    shutil.copy(demo.CHECKPOINT_DIR / "model.safetensors", "ckpts/demo.safetensors")
    flags = ["--pytorch_ckpt", "ckpts/demo.safetensors"]
    assert "a v0 or a v1 model?" in convert(*flags).err
    assert convert(*flags, "--vocab", demo.CHECKPOINT_DIR / "vocab.txt").status == 0
    assert written()[0]["rotated_heads"] == 4

    shutil.copy(demo.CHECKPOINT_DIR / "vocab.txt", "ckpts")
    assert convert(*flags, "--pe_attn_head", 1).status == 0
    assert written()[0]["rotated_heads"] == 1 and "it measures as v1" in caplog.text


def test_raw_weights_can_be_chosen(convert, model):
    convert("--variant", "v1", "--weights", "raw", "--dtype", "float32")
    assert torch.equal(written()[1]["output.bias"], 2 * F5(model).load_network().weights["output.bias"])


def test_fp8_scales_differ_by_layer(convert, model):
    assert convert("--pytorch_ckpt", model.model, "--fp8_linear").status == 0
    config, weights = written()
    scales = [weight.item() for name, weight in weights.items() if name.endswith("activation_scaling_factor")]
    assert len(scales) == 4 * SPEC.depth and len(set(scales)) > 4
    assert (config["quantization"]["quant_algo"], weights["blocks.0.qkv.weight"].dtype) == ("FP8", torch.float8_e4m3fn)


def test_fp8_needs_no_english_in_the_vocabulary_and_no_vocoder(convert):
    Path("ckpts/vocab.txt").write_text("\n".join([" ", *(chr(0x400 + n) for n in range(SPEC.vocab_size - 1))]), "utf-8")
    result = convert("--variant", "v1", "--fp8_linear")
    assert result.status == 0, result.err


def test_the_config_is_the_releases(convert):
    """As release 6db9aac wrote it. Users' build scripts read it."""
    convert("--variant", "v0")
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "head_size": 64}
    assert written()[0] == sizes | {
        "architecture": "F5ServeDiT",
        "dtype": "float16",
        "intermediate_size": 128,
        "max_position_embeddings": 4096,
        "qk_layernorm": False,
        "mapping": {"world_size": 1, "tp_size": 1, "pp_size": 1},
        "format_version": 1,
        "mel_channels": 100,
        "rotated_heads": 1,
        "long_skip": False,
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "a v0 or a v1 model?"),
        ("--tp_size 2", "--tp_size must be 1, not 2. The model fits one GPU, and replicas scale better"),
        ("--pp_size 2", "--pp_size must be 1"),
        ("--cp_size 0", "--cp_size must be 1"),
        ("--model_name E2TTS", "must be one of F5TTS_v1_Base,"),
        ("--model_name F5TTS_v1_Base --pytorch_ckpt ckpts/model_last.pt", "dim is 64, but F5TTS_v1_Base has 1024"),
        ("--variant v1 --dtype int8", "--dtype must be one of float16, bfloat16, float32"),
        ("--variant v1 --depth 22", "--depth is 22, but the checkpoint's is 2"),
        ("--pe_attn_head 5", "--pe_attn_head must be a whole number from 1 to 4"),
        ("--text_mask_padding maybe", "must be one of true, false"),
        ("--variant v1 --fp8_linear", "--vocab"),
        ("--timm_ckpt absent.pt", "'absent.pt' is not a file"),
        ("--variant v1 --output_dir ckpts/model_last.pt", "Cannot write ckpts/model_last.pt"),
    ],
)
def test_refusals_name_their_cause_and_write_nothing(convert, flags, message):
    result = convert(*flags.split())
    assert result.status == 1 and message in result.err
    assert not Path("tllm_checkpoint").exists()


def test_e2_is_refused(script, tmp_path):
    result = script("convert_checkpoint.py", "--pytorch_ckpt", write_small_model(tmp_path / "e2", "E2TTS_Base").model)
    assert result.status == 1 and "is a UNetT, and patch/ has only the DiT" in result.err


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(script, model):
    arguments = "convert_checkpoint.py", "--timm_ckpt", model.model, "--output_dir", "out"
    assert script(*arguments).status == 0
    before = {file: file.read_bytes() for file in Path("out").iterdir()}
    with room_for(100_000):
        result = script(*arguments, "--dtype", "float32")
    assert result.status == 1 and "Cannot write out" in result.err and "File too large" in result.err
    assert {file: file.read_bytes() for file in Path("out").iterdir()} == before
