"""Have Whisper listen to the chosen engine and to the float32 reference, and say which is at fault for gibberish."""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from f5serve.asr.transcriber import Transcriber
from f5serve.asr.units import BY_CHARACTER, language_of
from f5serve.audio.files import check_writable, save_audio
from f5serve.audio.reference import prepare_reference
from f5serve.bench.wer import error_rate
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SetupError, SynthesisError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.base import Family
from f5serve.nn.device import true_float32
from f5serve.runtime.pipeline import Pipeline
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import F5_TTS

SENTENCES = {
    "en": (
        "The morning train was late again, so we walked to the office.",
        "Please let me know if there is anything else you need.",
        "She opened the letter and read it slowly by the fire.",
    ),
    "zh": (
        "今天早上火车又晚点了，我们只好走路去公司。",
        "如果还有别的问题，请随时告诉我。",
        "晚饭以后，孩子们在院子里看星星。",
    ),
}
MAX_ERROR_RATE = 0.5  # above this, speech counts as gibberish
MAX_EXTRA_RATE = 0.25  # by which the engine may be worse than the reference; a few sentences give noisy rates
OPTIONS = Options(seed=1)
REFERENCE = "float32 reference"
F5_SUSPECTS = """\
  variant     v0 and v1 both load: try the other --variant, or --config with the training YAML
  vocabulary  --vocab must be the file that it was trained with, in the same order
  tokenizer   try --tokenizer char, or legacy-pinyin for a model from before December 2024
  vocoder     a model that was trained on BigVGAN's mel needs --vocoder bigvgan, or its config
  weights     after a short fine-tune, try --weights raw
  numbers     models read digits badly: have --language en, zh or auto spell them out, or write them in words
  sway        an unusual --sway can garble a good model
"""
FILE_SUSPECTS = """\
  files       all of the folder's files must be trained ones, and belong to one model
"""
SUSPECTS = """\
  transcript  --reference-text must be exactly what the clip says
  language    the clip, --text and --language must be in a language that the model and Whisper know
  options     a high --speed, few --steps, or an unusual --cfg-strength can garble a good model"""


class Listener:
    """Checks its inputs and loads Whisper when built, so that a fault in them shows before the slow work."""

    def __init__(self, clip: Clip, text: str | None, language: str | None, asr_model: str, folder: Path) -> None:
        self._clip, self._folder = clip, folder
        prepare_reference(clip, clip.rate, needs_transcript=False)  # `check_model` knows whether one is needed
        self._language = language_of(clip.transcript if text is None else text, language)
        if text is None and self._language not in SENTENCES:
            which = "the clip's language" if self._language == "none" else self._language
            raise InputError(
                f"There are known sentences for {' and '.join(SENTENCES)}, but none for {which}. Give one with --text"
            )
        self._texts = SENTENCES[self._language] if text is None else (text,)
        self._expected = " ".join(self._texts)
        if not any(character.isalnum() for character in self._expected):
            raise InputError("--text has no words to listen for")
        error_rate([self._expected], [""], self._language)  # imports what counting needs
        # Many languages share a script, so Whisper is left to detect that of a text that came with none.
        self._asr_language = self._language if text is None else language
        self._whisper = Transcriber(asr_model)
        self._whisper.check_language(self._asr_language)
        for name in ("engine", "reference"):
            check_writable(folder / f"{name}.wav")

    def check_model(self, family: Family) -> None:
        """Refuse a clip or a text that the model cannot be asked to speak, without loading it."""
        info = family.info.deployed(family.settings)
        try:
            pace = family.prepare_voice(self._clip).pace
            for text in self._texts:
                plan_chunks(text, pace, OPTIONS.over(info.defaults), info, streaming=False)
        except InputError as error:
            raise InputError(
                f"{error}. --reference-audio, --reference-text and --text choose what --listen speaks"
            ) from error

    def listen(self, family: Family, show: Callable[[str], None]) -> bool:
        """Whether the engine and the reference both speak the text. Findings go to `show` as they are made."""
        show(f"Listening for: {self._expected}")
        settings, sample_rate = family.settings, family.info.sample_rate
        info = family.info.deployed(settings)  # variables can set its defaults unseen, as under Compose
        options = OPTIONS.over(info.defaults)
        values = ", ".join(f"{name} {getattr(options, name):g}" for name in info.defaults.given())
        show(f"Speaking with {values} and language {info.normaliser.language_for(None)}")
        engine_rate, suspects = None, (F5_SUSPECTS if family.info.family == F5_TTS.family else FILE_SUSPECTS) + SUSPECTS
        try:
            label, samples = self._speak(settings, options)
        except SetupError as error:
            show(f"No engine is ready, so only the reference speaks. {error}")
        except SynthesisError as error:
            show(f"The engine made no speech: {error}")
            engine_rate = 1.0
        else:
            if label == REFERENCE:
                show("The chosen engine is the reference itself, so it spoke once.")
                speaks = self._score(label, samples, sample_rate, show) <= MAX_ERROR_RATE
                show(_conclusion(speaks, speaks, suspects))
                return speaks
            engine_rate = self._score(label, samples, sample_rate, show)
        try:
            label, samples = self._speak(replace(settings, engine="torch", precision="fp32"), options)
        except SynthesisError as error:  # a language model may never stop
            show(f"The reference made no speech: {error}")
            reference_rate = 1.0
        else:
            reference_rate = self._score(label, samples, sample_rate, show)
        reference_speaks = reference_rate <= MAX_ERROR_RATE
        limit = min(MAX_ERROR_RATE, reference_rate + MAX_EXTRA_RATE)
        engine_speaks = None if engine_rate is None else engine_rate <= limit
        show(_conclusion(engine_speaks, reference_speaks, suspects))
        return bool(engine_speaks) and reference_speaks

    def _speak(self, settings: Settings, options: Options) -> tuple[str, np.ndarray]:
        """Which engine spoke, and its audio. The texts are sent together, so that they are batched as in a server."""
        with closing(Pipeline.load(settings)) as pipeline:
            runs = pipeline.describe()
            is_reference = (runs["engine"], runs["precision"]) == ("torch", "fp32")
            voice, pause = pipeline.voice(self._clip), np.zeros(pipeline.info.sample_rate // 2, np.float32)
            with true_float32() if is_reference else nullcontext():
                speeches = [pipeline.speak(text, voice, options, streaming=False) for text in self._texts]
                spoken = [[piece.samples for piece in speech] for speech in speeches]
                samples = np.concatenate([part for parts in spoken for part in (*parts, pause)])
        return REFERENCE if is_reference else "{engine} engine, {precision} on {device}".format(**runs), samples

    def _score(self, label: str, samples: np.ndarray, sample_rate: int, show: Callable[[str], None]) -> float:
        path = self._folder / ("reference.wav" if label == REFERENCE else "engine.wav")
        save_audio(path, samples, sample_rate)
        # Whisper can repeat itself on gibberish. A transcript twice too long has failed anyway.
        max_tokens = 2 * self._whisper.count_tokens(self._expected) + 16
        heard = self._whisper.transcribe(samples, sample_rate, self._asr_language, max_tokens=max_tokens)
        rate = error_rate([self._expected], [heard], self._language)
        unit = "character" if self._language in BY_CHARACTER else "word"
        show(f"{label}: {unit} error rate {rate:.0%} (limit {MAX_ERROR_RATE:.0%}), saved as {path}\n  heard: {heard}")
        return rate


def _conclusion(engine_speaks: bool | None, reference_speaks: bool, suspects: str) -> str:
    """`engine_speaks` is None if there was no engine to listen to."""
    if not reference_speaks:
        lead = "only the engine speaks, so the model is unreliable" if engine_speaks else "the reference is gibberish"
        return f"FAILED: {lead}. The model's settings are at fault. Check these:\n{suspects}"
    if engine_speaks:
        return "The model speaks."
    fault = "no engine is ready to serve it" if engine_speaks is None else "the engine is far worse"
    return f"FAILED: the reference speaks, but {fault}. The engine is at fault: try another --engine or --precision."
