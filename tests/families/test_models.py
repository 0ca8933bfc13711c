"""The shared tests, for a small seeded model of each kind."""

from f5serve.streaming.model_info import COSYVOICE_2, COSYVOICE_3, GLM_TTS
from tests.families.shared import Served


class TestF5(Served):
    name = "F5TTS_v1_Base"


class TestE2(Served):
    name = "E2TTS_Base"


class TestBigVGAN(Served):
    name = "F5TTS_Base_bigvgan"


class TestCosyVoice2(Served):
    name = COSYVOICE_2


class TestCosyVoice3(Served):
    name = COSYVOICE_3


class TestGlm(Served):
    name = GLM_TTS
