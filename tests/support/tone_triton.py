"""A scripted Triton for a gateway to talk to: it answers each chunk with a sound as long as its text would take."""

from dataclasses import replace

import numpy as np

from f5serve.client import protocol
from f5serve.streaming.model_info import F5_TTS, ModelInfo
from tests.support.scripted_triton import ScriptedTriton

CHARACTERS_A_SECOND = 14
PART_ENDS = (0.1, 0.6, 1.6)  # seconds


def tone(seconds, rate=F5_TTS.sample_rate):
    return (0.3 * np.sin(2 * np.pi * 440 / rate * np.arange(round(seconds * rate)))).astype(np.float32)


def length(call):
    """The seconds of sound in a call's answer."""
    return call.options.duration or len(call.text) / CHARACTERS_A_SECOND / (call.options.speed or 1)


def chunk_index(call):
    return call.parameters["chunk_index"]


class ToneTriton(ScriptedTriton):
    """Started when built. It speaks at the rate and speed that it describes. `before(call)` may wait, or raise.

    So may `between(call)`, which follows each part of a chunk that comes in parts.
    """

    def __init__(self, port=0, sound=None, **deployment):
        super().__init__(self._answer, **deployment)
        self.before = self.between = lambda call: None
        self._info = ModelInfo.described(deployment)
        self._sound = tone(1, self._info.sample_rate) if sound is None else sound
        self.start(port)

    def close(self):
        self.stop()

    def _answer(self, call):
        self.before(call)
        seconds = length(replace(call, options=call.options.over(self._info.defaults)))
        samples = np.resize(self._sound, round(seconds * self._info.sample_rate))
        return self._in_parts(call, samples) if protocol.IN_PARTS in call.parameters else [samples]

    def _in_parts(self, call, samples):
        for part in filter(len, np.split(samples, [round(end * self._info.sample_rate) for end in PART_ENDS])):
            yield part
            self.between(call)
