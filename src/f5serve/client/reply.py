"""Speech from a reply's outputs, which gRPC and binary HTTP both carry as raw bytes under their names."""

from collections.abc import Mapping

import numpy as np

from f5serve.audio.speech import Speech
from f5serve.client.parts import Part
from f5serve.client.protocol import MORE, OUTPUT_RATE, WAVEFORM
from f5serve.core.options import Options
from f5serve.streaming.model_info import F5_TTS

Outputs = Mapping[str, bytes | memoryview]


def read_waveform(outputs: Outputs) -> np.ndarray:
    """Copied, so that the caller may change it."""
    return np.frombuffer(outputs[WAVEFORM], np.float32).copy()


def read_part(outputs: Outputs) -> Part:
    """Its samples are not copied. A server that does not say whether there is more has answered whole."""
    return Part(np.frombuffer(outputs[WAVEFORM], np.float32), any(outputs.get(MORE, b"")))


def read_speech(outputs: Outputs, options: Options) -> Speech:
    """`options` are the request's, with its seed. A server that states no rate holds F5."""
    assert options.seed is not None
    rate = int.from_bytes(outputs[OUTPUT_RATE], "little") if OUTPUT_RATE in outputs else F5_TTS.sample_rate
    return Speech(read_waveform(outputs), options.seed, rate)
