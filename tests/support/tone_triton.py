"""A scripted Triton for a gateway to talk to: it answers each chunk with a sound as long as its text would take."""

import json

import numpy as np

from f5serve.client import protocol
from f5serve.core.limits import SAMPLE_RATE
from tests.support.scripted_triton import ScriptedTriton

CHARACTERS_A_SECOND = 14


def tone(seconds):
    return (0.3 * np.sin(2 * np.pi * 440 / SAMPLE_RATE * np.arange(round(seconds * SAMPLE_RATE)))).astype(np.float32)


def length(call):
    """The seconds of sound in a call's answer."""
    return call.options.duration or len(call.text) / CHARACTERS_A_SECOND / call.options.speed


def chunk_index(call):
    return call.parameters["chunk_index"]


class ToneTriton(ScriptedTriton):
    """Started when built. `before(call)` may wait, or raise an F5ServeError."""

    def __init__(self, port=0, sound=None, **deployment):
        super().__init__(self._answer)
        self.before = lambda call: None
        self._deployment = deployment
        self._sound = tone(1) if sound is None else sound
        self.start(port)

    def close(self):
        self.stop()

    def ModelConfig(self, request, context):
        reply = super().ModelConfig(request, context)
        described = reply.config.parameters[protocol.DEPLOYMENT_PARAMETER]
        described.string_value = json.dumps(json.loads(described.string_value) | self._deployment)
        return reply

    def _answer(self, call):
        self.before(call)
        return [np.resize(self._sound, round(length(call) * SAMPLE_RATE))]
