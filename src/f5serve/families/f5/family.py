"""F5-TTS fills in a mel. The voice's frames come first, and the transcript and the new text lie over all of them."""

import logging
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from f5serve import demo
from f5serve.audio.reference import prepare_reference
from f5serve.checkpoint.tensors import read_file
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError, SetupError
from f5serve.core.fields import declarations
from f5serve.core.options import Options
from f5serve.core.settings import PATH, Settings
from f5serve.families.base import Conditioning, Family, FlowTask, Voice, guidance_weights
from f5serve.families.f5.checkpoint import Checkpoint
from f5serve.families.f5.contents import vocoder_in
from f5serve.families.f5.locate import is_stock_or_demo, locate, locate_tokenizer, locate_vocoder, vocoder_kind
from f5serve.families.f5.spec import STOCK_SPECS
from f5serve.families.f5.variant import settle_variant
from f5serve.families.f5.vocabulary import Vocabulary
from f5serve.families.f5.vocoders import BIGVGAN, VOCOS, VocoderKind
from f5serve.families.text_encoder.conditioning import TextConditioning, TextEncoder
from f5serve.nn.device import DTYPES
from f5serve.nn.flow import Network
from f5serve.nn.mel import log_mel
from f5serve.nn.weights import with_weights
from f5serve.streaming.model_info import F5_TTS, STOCK_LANGUAGE, ModelInfo
from f5serve.text.files import read_text
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace
from f5serve.vocoders.base import Vocoder
from f5serve.vocoders.bigvgan import BigVGAN
from f5serve.vocoders.vocos import Vocos

log = logging.getLogger(__name__)

FRAMES_PER_TOKEN = 7  # of English at an easy pace
# Upstream's empirically pruned grids, in thirty-seconds.
PRUNED = {
    5: (0, 2, 4, 8, 16, 32),
    6: (0, 2, 4, 6, 8, 16, 32),
    7: (0, 2, 4, 6, 8, 16, 24, 32),
    10: (*range(0, 8, 2), *range(8, 33, 4)),
    12: (*range(0, 16, 2), *range(16, 33, 4)),
    16: (*range(8), *range(8, 16, 2), *range(16, 33, 4)),
}


class F5(Family):
    _is_resolved = False

    @classmethod
    def claims(cls, settings: Settings) -> bool:
        return True

    def resolved(self) -> "F5":
        """Its settings also hold the measured variant, where no name or config gives one."""
        if self._is_resolved:
            return self
        settings = _with_absolute_paths(self.settings)
        locate(settings)
        family = type(self)(settle_variant(settings))
        family._is_resolved = True
        return family

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.settings)

    @property
    def name(self) -> str:
        return self.checkpoint.name

    @property
    def stock(self) -> bool:
        return is_stock_or_demo(self.settings.model)

    @cached_property
    def info(self) -> ModelInfo:
        return self._info_with(self.checkpoint.vocabulary.alphabet, self.checkpoint.file.vocoder)

    def info_without_weights(self) -> ModelInfo:
        try:
            vocab, tokenizer = locate_tokenizer(self.settings)
        except SetupError:
            log.warning("The model's vocabulary could not be downloaded, so letters are not checked")
            return self._info_with(None, VOCOS)
        return self._info_with(Vocabulary(read_text(vocab).split(), tokenizer).alphabet, vocoder_kind(self.settings))

    def _info_with(self, alphabet: str | None, vocoder: VocoderKind) -> ModelInfo:
        normaliser = Normaliser(STOCK_LANGUAGE if self.stock else None, alphabet=alphabet)
        return replace(F5_TTS, lost_frames=vocoder.lost_frames, normaliser=normaliser)

    @property
    def fingerprint(self) -> str:
        return self.checkpoint.fingerprint

    @cached_property
    def vocoder(self) -> Vocoder:
        files = locate_vocoder(self.settings)
        contents = read_file(files.weights)
        if files.kind is BIGVGAN and files.config:
            return BigVGAN(contents, files.weights, files.config)
        return Vocos(contents if files.config else vocoder_in(contents), files.weights, files.config)

    def load_network(self) -> Network:
        return self.checkpoint.network()

    def load_conditioning(self, device: torch.device, precision: str, *, reference: bool = False) -> Conditioning:
        encoder = with_weights(lambda: TextEncoder(self.checkpoint.spec.text), self.checkpoint.text_encoder_weights())
        graphs = device.type == "cuda" and not reference
        return TextConditioning(encoder.to(device, DTYPES[precision]), device, graphs=graphs)

    def prepare_voice(self, clip: Clip) -> Voice:
        mel, vocabulary = self.checkpoint.spec.mel, self.checkpoint.vocabulary
        speech, gain = prepare_reference(clip, mel.sample_rate)
        try:
            transcript = vocabulary.speakable(speech.transcript)
        except InputError as error:
            raise InputError(f"In the reference transcript, {error}") from error
        return Voice(log_mel(torch.from_numpy(speech.samples), mel), transcript, gain, Pace.of(speech, mel.hop_length))

    def flow_task(self, voice: Voice, chunk: Chunk) -> FlowTask:
        """The model fills whatever time it is given, so the estimate of the text's length sets the pace of speech."""
        vocabulary, options = self.checkpoint.vocabulary, chunk.options
        text = vocabulary.plain(chunk.text)
        if not text.strip():
            raise InputError("text is empty")
        language = self.info.normaliser.language_for(options.language or self.settings.language)
        tokens = vocabulary.encode_prompt(voice.transcript, text, language)
        start = len(voice.mel) - self.info.lost_frames  # as in upstream, a centred mel's last frame starts the speech
        frames = start + round(voice.pace.seconds_for(text, options) * self.info.frame_rate)
        # As upstream does, give every token a frame, however short the time asked for.
        return make_task(voice.mel, start, max(frames, len(tokens) + 1), tokens, options)

    def probe_task(self, prompt: Tensor, frames: int) -> FlowTask:
        said = self._probe_tokens
        tokens = [said[index % len(said)] for index in range(frames // FRAMES_PER_TOKEN)]
        return make_task(prompt, len(prompt), frames, tokens, Options(steps=1, seed=frames).over(F5_TTS.defaults))

    @cached_property
    def _probe_tokens(self) -> list[int]:
        self.checkpoint.vocabulary.encode("Hi, 你好。")  # loads the dictionaries, so that no request waits for them
        return self.checkpoint.vocabulary.encode(f"{demo.clip()[1]} ")


@lru_cache(maxsize=256)
def time_grid(steps: int, sway: float) -> tuple[float, ...]:
    """`steps + 1` float32 values from 0 to 1. A negative sway crowds them toward 0."""
    times = torch.tensor(PRUNED[steps]) / 32 if steps in PRUNED else torch.linspace(0, 1, steps + 1)
    times = times + sway * (torch.cos(torch.pi / 2 * times) - 1 + times)
    return (*times[:-1].tolist(), 1.0)


def make_task(prompt: Tensor, start: int, frames: int, tokens: list[int], options: Options) -> FlowTask:
    assert options.steps is not None and options.sway is not None and options.cfg_strength is not None
    times, weights = time_grid(options.steps, options.sway), guidance_weights(options.cfg_strength)
    return FlowTask(prompt, start, frames, times, weights, int(options.seed or 0), tokens)


def _with_absolute_paths(settings: Settings) -> Settings:
    """So that Triton may be started from any folder. A stock name wins over a file of that name."""
    paths: dict[str, Any] = {
        name: str(Path(value).expanduser().absolute())
        for name in declarations(Settings, PATH)
        if (value := getattr(settings, name))
        and value not in STOCK_SPECS
        and (name, value) != ("model", "demo")
        and Path(value).expanduser().exists()
    }
    return replace(settings, **paths)
