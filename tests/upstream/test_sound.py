"""Our mel and vocoder against those of the `f5-tts` and `vocos` packages, in float32."""

import pytest
import torch
import yaml

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.bench.upstream import import_upstream
from f5serve.core.settings import Settings
from f5serve.engine.parity import speech_mel
from f5serve.families.f5.family import F5
from f5serve.nn.mel import log_mel
from f5serve.vocoders.vocos import MEL
from tests.upstream.oracle import TOLERANCE, randomised, relative_error

pytestmark = pytest.mark.slow

DEMO_VOCOS = demo.CHECKPOINT_DIR / "vocos"


@pytest.mark.parametrize(
    "samples",
    [
        torch.tensor(decode(demo.clip()[0])[0]),
        torch.randn(12_345, generator=torch.Generator().manual_seed(0)),
        torch.cat([torch.zeros(4_096), torch.randn(4_096, generator=torch.Generator().manual_seed(0)) * 1e-4]),
    ],
    ids=["speech", "loud noise", "silence and hiss"],
)
def test_mel(samples):
    expected = import_upstream("f5_tts.model.modules").MelSpec()(samples[None])[0].T
    assert relative_error(log_mel(samples, MEL), expected) < TOLERANCE


@pytest.fixture(scope="module", params=["random at stock size", "the demo's"])
def vocoders(request, tmp_path_factory):
    from_config = import_upstream("vocos").Vocos.from_hparams
    if request.param == "the demo's":
        folder, theirs = DEMO_VOCOS, from_config(DEMO_VOCOS / "config.yaml")
        theirs.load_state_dict(torch.load(folder / "pytorch_model.bin"))
    else:
        folder, config = tmp_path_factory.mktemp("vocos"), yaml.safe_load((DEMO_VOCOS / "config.yaml").read_text())
        config["backbone"]["init_args"] |= {"dim": 512, "intermediate_dim": 1536, "num_layers": 8}
        config["head"]["init_args"]["dim"] = 512
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        theirs = randomised(from_config(folder / "config.yaml"))
        theirs.head.out.bias[:40] += 5  # so that the cap on magnitudes applies
        torch.save(theirs.state_dict(), folder / "pytorch_model.bin")
    return F5(Settings("demo", vocoder=str(folder))).vocoder.open(torch.device("cpu")), theirs.eval()


@pytest.mark.parametrize("frames", [4, 99, 256])
def test_vocoder(vocoders, frames):
    ours, theirs = vocoders
    mel = speech_mel(100 + frames, MEL)[100:].T.contiguous()
    assert relative_error(ours(mel.numpy()), theirs.decode(mel[None])[0]) < TOLERANCE
