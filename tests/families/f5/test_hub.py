"""Downloads through the real hub client, from a hub of our own on the loopback interface."""

import hashlib
import logging
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants, file_download, hf_hub_url
from safetensors.torch import save

from f5serve.checkpoint.hub import HubFile
from f5serve.core.errors import InputError, SetupError
from f5serve.core.settings import Settings
from f5serve.families.f5.locate import locate
from f5serve.families.f5.seeded import write_small_model
from f5serve.families.f5.spec import STOCK_SPECS
from tests.families.f5.helpers import loaded, vocoder_of

TUNED = "hf://someone/tuned/run/model.safetensors"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path.replace("/resolve/main", "")[1:])
        self.send_response(self.server.refusal or (404 if body is None else 200))
        self.send_header("X-Repo-Commit", "1" * 40)
        if body is None and not self.server.refusal:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[:-1])
        self.server.may_finish.wait(60)
        self.wfile.write(body[-1:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.refusal, server.may_finish = {}, [], None, threading.Event()
        server.may_finish.set()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        for module in (constants, file_download):  # before 1.0, the second has a copy
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path / "cache"))
        assert hf_hub_url("a/b", "c").startswith(url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def published(hub, folder):
    """A fine-tune with its vocabulary at the top of its repository, and a Vocos under the stock name."""
    names = {
        "someone/tuned/run/model.safetensors": "model.safetensors",
        "someone/tuned/vocab.txt": "vocab.txt",
        "charactr/vocos-mel-24khz/config.yaml": "vocos/config.yaml",
        "charactr/vocos-mel-24khz/pytorch_model.bin": "vocos/pytorch_model.bin",
    }
    hub.files |= {remote: (folder / local).read_bytes() for remote, local in names.items()}
    return hub


def test_a_fine_tune_is_downloaded_once_and_then_needs_no_network(published, micro_model):
    settings = Settings(TUNED, variant="v1")
    first = locate(settings)
    published.asked.clear()
    assert locate(settings) == first
    assert loaded(settings).fingerprint == loaded(micro_model).fingerprint
    assert published.asked == []


def test_a_config_in_the_repository_gives_the_variant(published, folder):
    published.files["someone/tuned/run/config.yaml"] = (folder / "config.yaml").read_bytes()
    assert loaded(Settings(TUNED)).checkpoint.spec.dim == 64


@pytest.mark.parametrize(
    ("model", "file"),
    [
        ("F5TTS_v1_Base", "F5TTS_v1_Base/model_1250000.safetensors"),
        ("F5TTS_Base", "F5TTS_Base/model_1200000.safetensors"),
        ("hf://SWivid/F5-TTS/F5TTS_Base/model_1200000.safetensors", "F5TTS_Base/model_1200000.safetensors"),
    ],
)
def test_stock_models_come_from_upstreams_repository(published, model, file):
    name = Path(file).parent.name
    published.files |= {f"SWivid/F5-TTS/{file}": b"weights", f"SWivid/F5-TTS/{name}/vocab.txt": b"tokens"}
    files, vocab, _ = locate(Settings(model))
    assert (files.weights.read_bytes(), vocab.read_bytes()) == (b"weights", b"tokens")
    assert files.declared == STOCK_SPECS[name]


@pytest.mark.parametrize(
    ("model", "file", "vocoder"),
    [
        ("E2TTS_Base", "E2-TTS/E2TTS_Base/model_1200000.safetensors", "charactr/vocos-mel-24khz/pytorch_model.bin"),
        (
            "F5TTS_Base_bigvgan",
            "F5-TTS/F5TTS_Base_bigvgan/model_1250000.pt",
            "nvidia/bigvgan_v2_24khz_100band_256x/bigvgan_generator.pt",
        ),
    ],
)
def test_e2_and_the_bigvgan_model_take_f5s_vocabulary_and_their_own_vocoder(published, model, file, vocoder):
    published.files |= {f"SWivid/{file}": b"weights", "SWivid/F5-TTS/F5TTS_v1_Base/vocab.txt": b"tokens"}
    published.files |= {vocoder: b"vocoder", "nvidia/bigvgan_v2_24khz_100band_256x/config.json": b"{}"}
    files, vocab, own = locate(Settings(model))
    assert [each.read_bytes() for each in (files.weights, vocab, own.weights)] == [b"weights", b"tokens", b"vocoder"]
    assert files.declared == STOCK_SPECS[model]


def test_a_failure_lists_every_file_and_putting_them_there_works(hub, folder):
    hub.refusal = 403
    with pytest.raises(SetupError, match="403") as failure:
        locate(Settings("F5TTS_v1_Base"))
    steps = re.findall(r"\n  (http\S+)\n    to (.+)", str(failure.value))
    names = [Path(url).name for url, _ in steps]
    assert names == ["vocab.txt", "config.yaml", "pytorch_model.bin", "model_1250000.safetensors"]
    for url, place in steps:
        Path(place).parent.mkdir(parents=True, exist_ok=True)
        Path(place).write_text(url)
    hub.asked.clear()
    files, vocab, vocoder = locate(Settings("F5TTS_v1_Base"))
    assert {files.weights, vocab, vocoder.weights, vocoder.config} == {Path(place) for _, place in steps}
    assert hub.asked == []


def test_a_private_fine_tune_can_be_placed_by_hand(hub, folder):
    hub.refusal = 401
    with pytest.raises(SetupError, match=r"(?s)HF_TOKEN.*run/model\.safetensors.*Put the repository's vocab\.txt"):
        loaded(Settings(TUNED))
    shutil.copytree(folder, HubFile.parse(TUNED).placed.parent)
    assert loaded(Settings(TUNED)).checkpoint.spec.dim == 64


def test_a_model_with_its_own_vocoder_never_asks_for_the_stock_one(hub, bundle):
    names = ("model.safetensors", "checkpoints/vocab.txt")
    hub.files |= {f"someone/indic/{name}": (bundle / name).read_bytes() for name in names}
    settings = Settings("hf://someone/indic/model.safetensors", variant="v1")
    model, _, vocoder = locate(settings)
    assert vocoder.weights == model.weights
    assert not [path for path in hub.asked if "vocos" in path]
    hub.asked.clear()
    for load in (loaded, vocoder_of):
        assert load(settings).fingerprint == load(Settings(str(bundle))).fingerprint
    assert hub.asked == []


def test_an_adapter_with_no_vocabulary_is_named_as_one(hub):
    hub.files["someone/tuned/run/model.safetensors"] = save({"attn.to_q.lora_A.weight": torch.ones(4, 64)})
    with pytest.raises(InputError, match="LoRA adapter"):
        locate(Settings(TUNED))


def test_a_large_model_with_no_vocabulary_is_refused_before_its_download(published, monkeypatch):
    monkeypatch.setattr("f5serve.families.f5.locate._ADAPTER_BYTES", 1000)
    del published.files["someone/tuned/vocab.txt"]
    with pytest.raises(InputError, match=r"no vocab\.txt"):
        locate(Settings(TUNED))
    assert HubFile.parse(TUNED).local() is None


def test_a_mistyped_file_is_named(published):
    with pytest.raises(SetupError, match=r"404.*\n.*\n.*/run/modle\.pt\n"):
        locate(Settings("hf://someone/tuned/run/modle.pt", variant="v0"))


def test_progress_is_logged_where_there_is_no_terminal(hub, caplog, monkeypatch):
    def finish_once_reported(record):
        if re.search(r"model\.pt: [1-9]\d* MB so far", record.getMessage()):
            hub.may_finish.set()
        return True

    monkeypatch.setattr("f5serve.checkpoint.hub.PROGRESS_SECONDS", 0.02)
    monkeypatch.setattr("f5serve.checkpoint.hub.log.filters", [finish_once_reported])
    monkeypatch.setattr("sys.stderr.isatty", lambda: False)
    caplog.set_level(logging.INFO, "f5serve")
    hub.files["someone/tuned/model.pt"] = bytes(12_000_000)
    hub.may_finish.clear()
    assert HubFile("someone/tuned", "model.pt").download().stat().st_size == 12_000_000
    assert hub.may_finish.is_set()


def test_a_vocoder_on_the_hub_is_told_by_its_files(published, tmp_path, micro_model):
    own = write_small_model(tmp_path / "big", "F5TTS_Base_bigvgan")
    expected = loaded(own).fingerprint, vocoder_of(own).fingerprint
    published.files |= {f"me/big/{file.name}": file.read_bytes() for file in (tmp_path / "big/bigvgan").iterdir()}
    shutil.rmtree(tmp_path / "big/bigvgan")
    (tmp_path / "big/config.yaml").unlink()
    with pytest.raises(InputError, match="the vocoder hf://me/big reads that of bigvgan"):
        locate(Settings(micro_model.model, vocoder="hf://me/big"))
    settings = Settings(own.model, variant="v0", vocoder="hf://me/big")
    locate(settings)
    published.asked.clear()
    assert (loaded(settings).fingerprint, vocoder_of(settings).fingerprint) == expected
    assert published.asked == []
    assert vocoder_of(Settings(vocoder="hf://me/big")).fingerprint == expected[1]  # as the export asks for it


def test_a_repository_with_both_vocoders_serves_each_model_its_own(hub, micro_model):
    names = ("config.yaml", "pytorch_model.bin", "config.json", "bigvgan_generator.pt")
    hub.files |= {f"me/both/{name}": b"x" for name in names}
    for config, name in (("F5TTS_Base", names[1]), ("F5TTS_Base_bigvgan", names[3])):
        assert locate(Settings(micro_model.model, config=config, vocoder="hf://me/both"))[2].weights.name == name


def test_a_vocoder_that_the_hub_does_not_show_is_said_to_be_taken_for_vocos(hub, folder, caplog):
    (folder / "config.yaml").unlink()
    shutil.rmtree(folder / "vocos")
    with pytest.raises(SetupError, match="404"):
        locate(Settings(str(folder), variant="v1", vocoder="hf://me/unseen"))
    assert "is taken for vocos" in caplog.text and "bigvgan_generator.pt" in caplog.text
