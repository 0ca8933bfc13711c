"""Which words a recording holds, found from its sound alone and never from the server's word times."""

import re
from itertools import groupby

import numpy as np
import soxr

from f5serve.streaming.model_info import F5_TTS
from tests.support.scripted_triton import ScriptedTriton
from tests.support.tone_triton import CHARACTERS_A_SECOND

RATE = 8_000

_SPOKEN = {"$12.50,": "twelve dollars and fifty cents"}
_LOWEST_HZ, _STEP_HZ = 300, 100
_FRAME = RATE // 50
_PAUSES = {",": 0.15, ".": 0.25}  # seconds


def spoken(text):
    """The words that the model is given for it, in lower case."""
    return re.findall("[a-z]+", " ".join(_SPOKEN.get(word, word) for word in text.split()).lower())


def words_begun(reply, units_heard, units=len):
    """How many words of `reply`, as written, have begun in so many units of its spoken words."""
    words = reply.split()
    return sum(units(spoken(" ".join(words[:count]))) < units_heard for count in range(len(words)))


class WordTriton(ScriptedTriton):
    """Started when built. It says each word as a tone with a pitch of its own. `before(call)` may wait.

    If it streams inside a chunk, each word is a part, and `between(call, words_said)` may wait too.
    """

    def __init__(self):
        super().__init__(self._answer, stock=True)
        self.before = lambda call: None
        self.between = lambda call, words_said: None
        self._pitches = {}
        self.start()

    def close(self):
        self.stop()

    def words_in(self, audio):
        """Those that sound for 40 ms or more."""
        frames = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME)
        peaks = np.abs(np.fft.rfft(frames[frames.std(axis=1) > 0.1], RATE)).argmax(axis=1)
        names = {pitch: word for word, pitch in self._pitches.items()}
        runs = groupby(names.get(round(peak / _STEP_HZ) * _STEP_HZ) for peak in peaks)
        return [word for word, _ in groupby(word for word, run in runs if len(list(run)) > 1)]

    def _answer(self, call):
        self.before(call)
        rate = F5_TTS.sample_rate
        for count, (word, mark) in enumerate(re.findall("([a-z]+)([,.]?)", call.text.lower()), 1):
            pitch = self._pitches.setdefault(word, _LOWEST_HZ + _STEP_HZ * len(self._pitches))
            times = np.arange(round((len(word) + 1) / CHARACTERS_A_SECOND * rate)) / rate
            sounds = 0.3 * np.sin(2 * np.pi * pitch * times), np.zeros(round(_PAUSES.get(mark, 0) * rate))
            yield np.concatenate(sounds).astype(np.float32)
            self.between(call, count)


class Recogniser:
    """wav2vec2 spells what it hears, where Whisper would finish a sentence that was cut off."""

    def __init__(self, name="facebook/wav2vec2-base-960h"):
        from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

        self._processor, self._model = Wav2Vec2Processor.from_pretrained(name), Wav2Vec2ForCTC.from_pretrained(name)

    def transcribe(self, audio):
        import torch

        padded = np.pad(soxr.resample(audio, RATE, 16_000), 4_000)
        with torch.inference_mode():
            logits = self._model(**self._processor(padded, sampling_rate=16_000, return_tensors="pt")).logits
        return self._processor.decode(logits[0].argmax(-1)).lower()


def words_transcribed(reply, transcript):
    """How many words of `reply` have begun, by the start of it that is spelled most like `transcript`."""
    import jiwer

    letters, heard = "".join(spoken(reply)), "".join(spoken(transcript))
    edits, count = min((jiwer.cer(heard, letters[:count]), count) for count in range(1, len(letters) + 1))
    assert edits < 0.35, f"{transcript!r} is no start of the reply"
    return words_begun(reply, count, units=lambda words: len("".join(words)))
