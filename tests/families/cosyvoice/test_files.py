"""Finding a model's files, and reading them as data."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel

from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings
from f5serve.families.cosyvoice.config import read_config, read_decoder_spec
from f5serve.families.cosyvoice.family import CosyVoice, published_info
from f5serve.families.cosyvoice.locate import MERGES, TOKENIZER_CONFIG, VOCAB, needed_files
from f5serve.families.cosyvoice.text import Tokenizer
from f5serve.families.cosyvoice.version import V2, V3
from tests.families.f5.test_hub import hub  # noqa: F401 (a fixture)
from tests.support.folders import edit, load, opened

FILES, STOCK_NAME, STOCK_REPO = needed_files(V3), V3.stock_name, V3.stock_repo
CONFIG, DECODER = "cosyvoice3.yaml", "CosyVoice-BlankEN/config.json"


@pytest.mark.parametrize("version", [V2, V3], ids=["2", "3"])
def test_a_stock_model_is_known_with_no_download(version, hub):  # noqa: F811
    for model in version.stock_name, version.stock_repo, f"hf://{version.stock_repo}", f"hf://{version.stock_repo}/":
        family = opened(model)
        assert (family.name, family.stock, hub.asked) == (version.stock_name, True, [])
        assert family.info_without_weights() == published_info(version)


def test_f5s_models_are_left_to_it(micro_model, folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "f5.safetensors").touch()
    Path("demo").symlink_to(folder)
    for model in "demo", "", "absent", "f5.safetensors", micro_model.model, "hf://a/b", "hf://a/cosyvoice/model.pt":
        assert not CosyVoice.claims(Settings(model=model)), model


@pytest.mark.slow
def test_f5_starts_without_this_familys_libraries():
    program = (
        "import sys, f5serve.families.registry as r; r.open_family(r.Settings('demo')); "
        "print({'onnxruntime', 'tokenizers', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize(("model", "place"), [(STOCK_NAME, STOCK_REPO), (f"hf://a/b/run/{CONFIG}", "a/b/run")])
def test_only_the_needed_files_are_downloaded_and_only_once(hub, compared, family, model, place):  # noqa: F811
    hub.files |= {f"{place}/{name}": Path(compared.model, name).read_bytes() for name in FILES}

    def asked():
        names = {path.partition("/main/")[2].removeprefix("run/") for path in hub.asked if "/main/" in path}
        hub.asked.clear()
        return names

    assert opened(model).vocoder.fingerprint == family.vocoder.fingerprint
    assert asked() == {CONFIG, "hift.pt"}
    assert opened(model).resolved().fingerprint == family.fingerprint
    assert asked() == set(FILES) - {CONFIG, "hift.pt"}
    assert opened(model).resolved().settings.model == model
    assert asked() == set()


def test_a_failed_download_lists_every_file_and_where_to_put_it(hub):  # noqa: F811
    with pytest.raises(SetupError) as caught:
        opened(STOCK_NAME).resolved()
    assert all(f"models/{STOCK_REPO}/{name}" in str(caught.value) for name in FILES)


def test_a_folder_is_found_again_from_anywhere(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    family = opened("tuned").resolved()
    assert (family.settings.model, family.name, family.stock) == (str(folder), "tuned", False)


def test_another_language_model_may_be_named_and_a_fine_tunes_counters_are_ignored(folder, family):
    for name, saved in ("llm.pt", "llm.rl.pt"), ("flow.pt", "flow.pt"):
        weights = {key: 2 * value for key, value in torch.load(folder / name).items()}
        torch.save(weights | {"epoch": 3, "step": 900}, folder / saved)
    network, model, _ = load(folder / "llm.rl.pt")
    assert model.weights["norm.weight"].equal(2 * family.load_language_model().weights["norm.weight"])
    assert network.weights["output.bias"].equal(2 * family.load_network().weights["output.bias"])
    assert opened(folder / "llm.rl.pt").name == "tuned/llm.rl.pt"


def test_every_file_counts_in_a_fingerprint(folder):
    seen = {opened(folder).fingerprint}
    for name in set(FILES) - {"hift.pt"}:
        with (folder / name).open("ab") as file:
            file.write(b"\n")
        seen.add(opened(folder).fingerprint)
    assert len(seen) == len(FILES)


def test_missing_files_are_named(folder):
    for name in "campplus.onnx", "CosyVoice-BlankEN/merges.txt":
        (folder / name).unlink()
    with pytest.raises(InputError, match=r"tuned lacks CosyVoice-BlankEN/merges\.txt, campplus\.onnx$"):
        load(folder)
    (folder / CONFIG).unlink()
    with pytest.raises(InputError, match=f"lacks {CONFIG}"):
        load(folder)


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_git_lfs_did_not_fetch_is_named(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    with pytest.raises(InputError, match=Path(name).name) as caught:
        load(folder)
    assert "git lfs pull" in str(caught.value) or not name.endswith((".pt", ".onnx"))


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("flow.pt", "llm.pt"),
        ("campplus.onnx", "speech_tokenizer_v3.onnx"),
        ("speech_tokenizer_v3.onnx", "campplus.onnx"),
    ],
)
def test_a_file_in_the_place_of_another_is_named(folder, name, other):
    (folder / name).write_bytes((folder / other).read_bytes())
    with pytest.raises(InputError, match=name):
        load(folder)


@pytest.mark.parametrize("kept", [0, 0.9])
def test_merges_that_are_cut_short_are_refused(folder, kept):
    lines = (folder / MERGES).read_bytes().splitlines(keepends=True)
    (folder / MERGES).write_bytes(b"".join(lines[: int(kept * len(lines))]))
    with pytest.raises(InputError, match=r"merges\.txt has .* cut short"):
        load(folder)


def test_chinese_words_need_no_merges_and_are_read_by_character(folder, family):
    """As published: the vocabulary is all of Qwen2's, and the ninth of its merges that make such words are left out."""
    words = [f"你{chr(0x4E00 + 50 * at)}" for at in range(400)]
    spelt = [ByteLevel(add_prefix_space=False).pre_tokenize_str(word)[0][0] for word in words]
    ids = json.loads((folder / VOCAB).read_bytes()) | {token: 4_000 + at for at, token in enumerate(spelt)}
    (folder / VOCAB).write_text(json.dumps(ids), encoding="utf-8")
    tokenizer = Tokenizer(folder / VOCAB, folder / MERGES, folder / TOKENIZER_CONFIG, V3.tags)
    assert tokenizer.encode(words[0]) == [each for character in words[0] for each in family.tokenizer.encode(character)]


def test_weights_saved_again_with_safetensors_load_under_their_old_name(folder):
    weights = torch.load(folder / "flow.pt")
    save_file(weights, folder / "flow.pt")
    assert torch.equal(load(folder)[0].weights["output.bias"], weights["decoder.estimator.proj_out.bias"])


@pytest.mark.parametrize("name", ["llm.pt", "flow.pt"])
def test_weights_that_diverged_are_refused(folder, name):
    torch.save({key: value / 0 for key, value in torch.load(folder / name).items()}, folder / name)
    with pytest.raises(InputError, match=f"{name}, weights hold NaN"):
        load(folder)


@pytest.fixture
def second_folder(second, tmp_path):
    return Path(shutil.copytree(second.settings.model, tmp_path / "second"))


def test_a_version_is_known_by_its_files_or_on_the_hub_by_its_name(second_folder):
    addresses = {"hf://a/my-CosyVoice2": V2, "hf://a/b/cosyvoice2.yaml": V2, f"hf://a/cosyvoice2/{CONFIG}": V3}
    for model, version in (addresses | dict.fromkeys([second_folder, second_folder / "llm.pt"], V2)).items():
        assert opened(model).version == version, model
    (second_folder / V2.config).unlink()
    with pytest.raises(InputError, match=r"The CosyVoice 2 model in .* lacks cosyvoice2\.yaml"):
        load(second_folder)


def test_cosyvoice_2_is_downloaded_by_its_name(hub, second):  # noqa: F811
    hub.files |= {f"{V2.stock_repo}/{name}": second.folder.file(name).read_bytes() for name in needed_files(V2)}
    assert opened(V2.stock_name).resolved().fingerprint == second.fingerprint


@pytest.mark.parametrize("address", ["hf://a/cosyvoice/../llm.pt", "hf://a/cosyvoice2.yaml/x/../cosyvoice2.yaml"])
def test_an_address_that_leaves_its_repository_is_refused(address):
    with pytest.raises(InputError, match="does not name a model on the hub"):
        opened(address)


@pytest.mark.parametrize("name", ["llm.pt", "flow.pt", "hift.pt"])
def test_weights_of_the_other_version_are_named(second_folder, family, name):
    shutil.copy(family.folder.file(name), second_folder)
    with pytest.raises(InputError, match=name):
        load(second_folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("use_cnn_module: false", "use_cnn_module: true", "use_cnn_module is True, but must be False"),
        ("rel_pos_espnet", "abs_pos", "pos_enc_layer_type is abs_pos, but must be rel_pos_espnet"),
        ("attention_heads: 2", "attention_heads: 3", "output_size is 32, but must be a multiple of 6"),
        ("attention_heads: 2", "attention_heads: 4", r"flow\.pt, .*pos_bias_u has the shape"),
        ("channels: [", "channels: [256, ", "must be a list of one width"),
        ("act_fn: gelu", "act_fn: snake", "act_fn is snake, but must be gelu"),
        ("<chunk_size> * <token_mel_ratio>", "<chunk_size> * 3", "static_chunk_size is 75, .* multiple of 50"),
    ],
)
def test_a_fault_in_cosyvoice_2s_config_is_named(second_folder, old, new, message):
    edit(second_folder / V2.config, old, new)
    with pytest.raises(InputError, match=message):
        load(second_folder)


def test_an_early_release_of_cosyvoice_2_is_not_taken_for_1(second_folder):
    early = (second_folder / V2.config).rename(second_folder / "cosyvoice.yaml")
    with pytest.raises(InputError, match=r"early release of CosyVoice 2, .* Put the cosyvoice2\.yaml"):
        opened(second_folder)
    shutil.copy(early, second_folder / V2.config)
    assert opened(second_folder).version == V2


def test_cosyvoice_1_is_named(folder):
    (folder / CONFIG).rename(folder / "cosyvoice.yaml")
    for model in folder, "CosyVoice-300M-SFT", "hf://FunAudioLLM/CosyVoice-300M-SFT":
        with pytest.raises(InputError, match="is a CosyVoice 1 model, and only CosyVoice 2 and 3"):
            opened(model)


@pytest.mark.parametrize(
    "given",
    [{"variant": "v1"}, {"config": "a"}, {"vocab": "a"}, {"tokenizer": "char"}, {"vocoder": "a"}, {"weights": "raw"}],
)
def test_f5s_settings_are_refused_by_name(given):
    with pytest.raises(InputError, match=f"--{next(iter(given))} cannot be used with a cosyvoice model"):
        opened(STOCK_NAME, **given)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_code_in_a_folder_runs(folder, tmp_path):
    mark, config = tmp_path / "ran", folder / CONFIG
    text = config.read_text(encoding="utf-8")
    config.write_text(f"{text}\nfirst: !apply:os.mkdir [{mark}]\nsecond: !ref <nothing> / 2\n", encoding="utf-8")
    load(folder)
    torch.save({"weight": Touches(mark)}, folder / "llm.pt")
    with pytest.raises(InputError, match="could run code"):
        load(folder)
    config.write_text(f"{text}\nfirst: !!python/object/apply:os.mkdir [{mark}]\n", encoding="utf-8")
    with pytest.raises(InputError, match="not valid YAML"):
        load(folder)
    assert not mark.exists()


def test_the_configs_values_are_used(folder):
    path = folder / CONFIG
    before = read_config(path, V3)
    changes = [
        ("chunk_size: 25", "chunk_size: !ref 5 * <sizes[block]>\nsizes: {block: '4'}"),
        ("inference_cfg_rate: 0.7", "inference_cfg_rate: 5e-1"),
        ("fmax: null", "fmax: 8000"),
        ("tau_r: 0.1", "tau_r: 0.25"),
        ("\n", "\r\n"),
    ]
    for old, new in changes:
        edit(path, old, new)
    flow = replace(before.flow, estimator=replace(before.flow.estimator, block=40), guidance=0.5)
    sampling, mel = replace(before.sampling, repeats=3), replace(before.mel, fmax=8_000)
    assert read_config(path, V3) == replace(before, flow=flow, sampling=sampling, mel=mel)
    assert opened(folder).info_without_weights().defaults.cfg_strength == 0.5


def test_the_rotary_base_is_read_where_newer_releases_save_it(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"rope_parameters": {"rope_type": "default", "rope_theta": 500}}))
    assert read_decoder_spec(tmp_path / "config.json", V3).rope_base == 500


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (CONFIG, "sample_rate: 24000", "sample_rate: 22050", "yaml, sample_rate is 22050, but must be 24000"),
        (CONFIG, "chunk_size: 25", "chunk_size: !ref <chunk_size>", "leads back to itself"),
        (CONFIG, "chunk_size: 25", "other: 25", "names chunk_size, which is not there"),
        (CONFIG, "chunk_size: 25", "chunk_size: many", "multiplies something that is not a number"),
        (CONFIG, "<chunk_size> *", "<chunk_size> +", "neither a key nor a product"),
        (CONFIG, "ras_sampling", "nucleus_sampling", "sampling is nucleus_sampling, but must be ras_sampling"),
        (MERGES, "\ne t\n", "\ne\n", "merges.txt has the line 'e', and each must be two tokens"),
        (CONFIG, "top_k: 25", "top_k: 2.5", "top_k is 2.5, but must be a whole number from 1 up"),
        (CONFIG, "t_scheduler: cosine", "t_scheduler: linear", "t_scheduler is linear, but must be cosine"),
        (CONFIG, "\nhift:", "\nother:", "the hift section is missing"),
        (CONFIG, "depth: 2", "depth: 3", r"flow\.pt, weights are missing: decoder\.estimator\.transformer_blocks\.2"),
        (DECODER, '"qwen2"', '"llama"', "json, model_type is llama, but must be qwen2"),
        (DECODER, '"intermediate_size": 256', '"intermediate_size": 64', r"llm\.pt, .* has the shape"),
        ("CosyVoice-BlankEN/tokenizer_config.json", "added_tokens_decoder", "other", "no added_tokens_decoder"),
        ("CosyVoice-BlankEN/tokenizer_config.json", '"3002"', '"9000"', "9,001 tokens, but the model has 3,328"),
    ],
)
def test_a_fault_in_a_config_is_named(folder, name, old, new, message):
    edit(folder / name, old, new)
    with pytest.raises(InputError, match=message):
        load(folder)
