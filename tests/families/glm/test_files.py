"""Finding a model's files, and reading them as data."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings
from f5serve.families.glm import locate
from f5serve.families.glm.checkpoint import LLAMA_EMBEDDING, LLAMA_HEAD, FlowSpec, llama_shapes
from f5serve.families.glm.config import LLAMA
from f5serve.families.glm.family import GLM, GlmTts
from f5serve.families.glm.locate import CONFIG, DECODER_CONFIG, FLOW, INDEX, RANKS, SPEAKER, SPEECH_CONFIG, STOCK_SHARDS
from f5serve.families.glm.speech_tokenizer import WhisperSpec
from tests.families.f5.test_hub import hub  # noqa: F401 (a fixture)
from tests.support.folders import edit, load, opened

REPO, SPEAKER_PLACE = "zai-org/GLM-TTS", "FunAudioLLM/Fun-CosyVoice3-0.5B-2512/campplus.onnx"
OWN_FILES = [name for name in (*locate.FILES, INDEX, *STOCK_SHARDS) if name != SPEAKER]


@pytest.mark.parametrize("model", ["GLM-TTS", REPO, f"hf://{REPO}", f"hf://{REPO}/", f"hf://{REPO}/{CONFIG}"])
def test_the_stock_model_is_known_with_no_download(model, hub):  # noqa: F811
    family = opened(model)
    assert (family.name, family.stock, family.info_without_weights(), hub.asked) == ("GLM-TTS", True, GLM, [])


def test_other_models_are_left_to_their_families(micro_model, compared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").symlink_to(compared.model)
    for model in "demo", "", "absent", micro_model.model, "hf://a/b", "hf://a/glm-tts/model.pt":
        assert not GlmTts.claims(Settings(model=model)), model


def test_the_stock_sizes_add_up_to_the_published_files():
    """Their sizes in bytes are from a list of downloads. A header, or a pickle's names, takes the rest."""
    whisper = WhisperSpec().shapes()
    for_training = {"positions": (750, 1_280), "counts": (32_768,), "sums": whisper["codebook.weight"]}
    sizes = {
        4_999_976_928 + 1_208_089_016: llama_shapes(LLAMA, tied=True),
        901_331_642: FlowSpec().shapes(),
        1_628_135_704: whisper | for_training,
    }
    for size, shapes in sizes.items():
        assert 0 < size - 4 * sum(torch.Size(shape).numel() for shape in shapes.values()) < 500 * len(shapes)


@pytest.mark.parametrize(("model", "place"), [("GLM-TTS", REPO), (f"hf://a/b/run/{CONFIG}", "a/b/run")])
def test_only_the_needed_files_are_downloaded(hub, compared, family, model, place):  # noqa: F811
    files = {f"{place}/{name}": name for name in OWN_FILES} | {SPEAKER_PLACE: SPEAKER}
    hub.files |= {at: Path(compared.model, name).read_bytes() for at, name in files.items()}
    assert opened(model).resolved().fingerprint == family.fingerprint
    assert {path.replace("/resolve/main", "").lstrip("/") for path in hub.asked if "/main/" in path} == set(files)


def test_a_failed_download_lists_every_file_and_where_to_put_it(hub):  # noqa: F811
    with pytest.raises(SetupError) as caught:
        opened("GLM-TTS").resolved()
    places = [SPEAKER_PLACE, *(f"{REPO}/{name}" for name in OWN_FILES)]
    assert [place for place in places if f"models/{place}" not in str(caught.value)] == []


def test_upstreams_checkout_has_the_speaker_encoder_beside_the_weights(hub, folder, family):  # noqa: F811
    (folder / "frontend").rename(folder.parent / "frontend")
    assert (opened(folder).resolved().fingerprint, hub.asked) == (family.fingerprint, [])


def test_a_model_placed_by_hand_may_have_its_own_speaker_encoder(hub, compared, family):  # noqa: F811
    shutil.copytree(compared.model, locate.STOCK.placed)
    assert (opened("GLM-TTS").resolved().fingerprint, hub.asked) == (family.fingerprint, [])


@pytest.mark.parametrize("part", ["llm", "flow/", FLOW, STOCK_SHARDS[0]])
def test_a_part_of_the_model_points_to_its_folder(compared, part):
    with pytest.raises(InputError, match=f"only a part.*{compared.model}$"):
        opened(f"{compared.model}/{part}")


def test_a_missing_or_cut_file_is_named(folder):
    for name in OWN_FILES:
        whole = (folder / name).rename(folder / "whole")
        with pytest.raises(InputError, match=f"lacks {name}"):
            load(folder)
        with whole.open("rb") as file:
            (folder / name).write_bytes(file.read(min(whole.stat().st_size // 2, 2**16)))
        with pytest.raises(InputError, match=name):
            load(folder)
        whole.replace(folder / name)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (CONFIG, "  spkr_emb_adaLN: True\n", "", "spkr_emb_adaLN is missing, but must be True"),
        (CONFIG, "speech_token_cfg: False", "speech_token_cfg: True", "speech_token_cfg is True, but must be False"),
        (DECODER_CONFIG, '"llama"', '"qwen2"', "model_type is qwen2, but must be llama"),
        (DECODER_CONFIG, "36096", "36000", "vocab_size is 36,000, but the tokenizer has 36,068"),
        (DECODER_CONFIG, 'embeddings": true', 'embeddings": false', "weights are missing: lm_head.weight"),
        (SPEECH_CONFIG, '"avg"', '"max"', "pooling_type is max, but must be avg"),
        (SPEECH_CONFIG, 'heads": 2', 'heads": 3', "d_model is 32, which 3 heads do not divide"),
        (INDEX, '"model-00002', '"../flow/model-00002', "no weight_map that names a file beside it"),
        (RANKS, "AA== 0", "AA= 0", "the line 'AA= 0', and each must be a token in base64"),
        (locate.TOKENIZER_CONFIG, "<|user|>", "<|other|>", r"does not add <\|user\|>"),
        (locate.TOKENIZER_CONFIG, "<|audio_9|>", "<|other|>", "in a row"),
    ],
)
def test_a_wrong_setting_is_named_with_its_folder(folder, name, old, new, cause):
    edit(folder / name, old, new)
    with pytest.raises(InputError, match=f"{Path(name).parent}.*{cause}"):
        load(folder)


def test_a_phoneme_that_the_tokenizer_lacks_is_named(folder):
    edit(folder / locate.TOKENIZER_CONFIG, "<|ER1|>", "<|other|>")
    with pytest.raises(InputError, match=r"the phoneme <\|ER1\|>, which this model lacks"):
        opened(folder).tokenizer.encode("儿<|ER1|>")


def test_a_missing_weight_has_its_published_name(folder):
    weights = torch.load(folder / FLOW)["model"]
    del weights["estimator.emb_concator.proj.bias"]
    torch.save(weights, folder / FLOW)
    with pytest.raises(InputError, match=r"flow\.pt, weights are missing: estimator\.emb_concator\.proj\.bias"):
        load(folder)


@pytest.mark.parametrize("untied", ['"tie_word_embeddings": false, ', ""], ids=["said", "as Llama's default"])
def test_a_fine_tune_may_be_one_file_in_16_bits_with_a_head_of_its_own(folder, family, untied):
    weights = load_file(folder / STOCK_SHARDS[0]) | load_file(folder / STOCK_SHARDS[1])
    weights[LLAMA_HEAD] = -weights[LLAMA_EMBEDDING]
    save_file({name: weight.bfloat16() for name, weight in weights.items()}, folder / locate.UNSHARDED)
    (folder / INDEX).unlink()
    edit(folder / DECODER_CONFIG, '"tie_word_embeddings": true, ', untied)
    head = opened(folder).load_language_model().weights[LLAMA_HEAD]
    assert head.equal(-family.load_language_model().weights[LLAMA_HEAD].bfloat16().float())


def test_no_code_in_the_folder_runs(folder):
    ran = folder / "ran"
    edit(folder / CONFIG, "flow: ", f"x: !apply:os.mkdir [{ran}]\nflow: ")
    config = folder / locate.TOKENIZER_CONFIG
    config.with_name("tokenization_chatglm.py").write_text(f"open({str(ran)!r}, 'w')")
    auto_map = {"auto_map": {"AutoTokenizer": ["tokenization_chatglm.ChatGLM4Tokenizer", None]}}
    config.write_text(json.dumps(json.loads(config.read_bytes()) | auto_map))
    load(folder)
    assert not ran.exists()


def test_every_file_counts_in_a_fingerprint(folder):
    names, seen = {*OWN_FILES, SPEAKER} - {locate.VOCODER, INDEX}, {opened(folder).fingerprint}
    for name in names:
        with (folder / name).open("ab") as file:
            file.write(b"\n")
        seen.add(opened(folder).fingerprint)
    assert len(seen) == len(names) + 1
