"""Build and run both engines and the vocoder's plan for real: pytest -m gpu tests/engine/nvidia"""

from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from f5serve import Synthesizer
from f5serve.core import limits
from f5serve.core.settings import Settings
from f5serve.engine.registry import select_engine, select_vocoder
from f5serve.families.f5.seeded import write_seeded_model
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.families.registry import open_family
from f5serve.nn.device import FP8_CAPABILITY


def needs(package):
    return pytest.mark.skipif(find_spec(package) is None, reason=f"needs {package}")


pytestmark = [pytest.mark.gpu, needs("tensorrt")]
ENGINES = [pytest.param("tensorrt"), pytest.param("trtllm", marks=needs("tensorrt_llm"))]


def assert_passed(selection, name):
    assert selection.chosen.candidate.name == name
    assert limits.MAX_FRAMES in {row.frames for row in selection.chosen.report.rows}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model", ["F5TTS_v1_Base", "F5TTS_Small"])
def test_a_stock_size_builds_and_passes_the_parity_check(engine, model, tmp_path):
    settings = replace(write_seeded_model(tmp_path, STOCK_SPECS[model]), engine=engine)
    assert_passed(select_engine(open_family(settings)), engine)


@needs("tensorrt_llm")
def test_fp8_builds_and_passes_the_parity_check():
    if torch.cuda.get_device_capability() < FP8_CAPABILITY:
        pytest.skip("needs a GPU with FP8")
    assert_passed(select_engine(open_family(Settings(model="demo", engine="trtllm", precision="fp8"))), "trtllm")


def test_the_vocoder_builds_and_passes_the_parity_check():
    assert_passed(select_vocoder(open_family(Settings(model="demo", engine="tensorrt")), allow_plan=True), "tensorrt")


@pytest.mark.parametrize("engine", ENGINES)
def test_speech_is_what_the_torch_engine_makes(engine):
    def spectrum(**choices):
        tts = Synthesizer.load("demo", **choices)
        samples = torch.tensor(tts.speak("The engine is built, and this is how it sounds.", seed=1).samples)
        return torch.stft(samples, 1024, window=torch.hann_window(1024), return_complex=True).abs().numpy()

    found, expected = spectrum(engine=engine), spectrum(engine="torch", precision="fp32")
    assert np.linalg.norm(found - expected) < 0.3 * np.linalg.norm(expected)
