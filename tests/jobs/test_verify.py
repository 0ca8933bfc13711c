"""A real Whisper in its child process."""

import json
from concurrent.futures import CancelledError
from contextlib import closing

import numpy as np
import pytest

from f5serve import demo
from f5serve.asr.transcriber import Transcriber
from f5serve.audio.decode import decode
from f5serve.core.chunk import Chunk
from f5serve.core.errors import F5ServeError
from f5serve.core.futures import resolved
from f5serve.core.options import Options
from f5serve.jobs.prefetcher import Order, Prefetcher
from f5serve.jobs.store import ChunkStore
from f5serve.jobs.takes import Choice, Choices
from f5serve.jobs.verify import Verifier

pytestmark = pytest.mark.slow

PATH, TEXT = demo.clip("john")
SPEECH, RATE = decode(PATH)
CHUNK = Chunk(TEXT, Options(seed=0))


def test_a_planted_skip_is_found_and_redone_and_a_second_run_needs_no_whisper(tmp_path, monkeypatch):
    def run():
        order = Order(CHUNK, lambda take: f"{take.options.seed:064}", make)
        with closing(Prefetcher([order], store, RATE, 1, lambda: None, verifier)) as prefetcher:
            return prefetcher.next()

    def make(take):
        return resolved(SPEECH if take.options.seed else np.delete(SPEECH, slice(int(1.9 * RATE), int(3 * RATE))))

    store, verifier = ChunkStore(tmp_path), Verifier("openai/whisper-tiny")
    samples, doubt = run()
    assert (len(samples), doubt) == (len(SPEECH), None)
    assert Choices(tmp_path).get("0" * 64) == Choice(take=1, tried=2)
    heard = store.heard("0" * 64, store.get("0" * 64), verifier.listener(CHUNK, "auto"))
    assert "today we will" in verifier.judge(CHUNK, heard, "auto")[1].reason
    monkeypatch.delattr(Verifier, "listen")
    assert np.array_equal(run().outcome, samples)


def test_closing_stops_whisper_in_mid_clip(seeded_whisper):
    verifier = Verifier(str(seeded_whisper))
    first, second = (verifier.listen(SPEECH, RATE, CHUNK, "en") for _ in range(2))
    verifier.close()
    with pytest.raises((F5ServeError, CancelledError)):
        first.result(0)
    assert second.cancelled()


@pytest.fixture(scope="module")
def seeded_whisper(tmp_path_factory):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("whisper")
    tokens = [*"abcdefghijklmnopqrstuvwxyz", "<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=len(tokens),
        d_model=32,
        decoder_start_token_id=27,
        begin_suppress_tokens=[26, 27, 28],
        **{f"{name}_token_id": 26 for name in ("pad", "bos", "eos")},
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_whisper_takes_the_gpu_where_there_is_one(seeded_whisper, device, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: device == "cuda")
    whisper = Transcriber(seeded_whisper, "auto")
    assert whisper._model.device.type == device
    assert whisper.transcribe(SPEECH, RATE, "en", max_tokens=1) in set("abcdefghijklmnopqrstuvwxyz")


@pytest.mark.gpu
def test_a_verifier_listens_from_its_own_process_on_the_gpu(seeded_whisper):
    with closing(Verifier(str(seeded_whisper))) as verifier:
        heard = verifier.listen(SPEECH, RATE, CHUNK, "en").result()
    assert heard == Transcriber(seeded_whisper, "cuda").transcribe(SPEECH, RATE, "en", max_tokens=len(TEXT) + 24)
