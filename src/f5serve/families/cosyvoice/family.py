"""CosyVoice has a language model write speech tokens, and a flow turn the clip's tokens and those into a mel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from f5serve.audio.reference import prepare_reference
from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.checkpoint.hub import HubFile
from f5serve.core import limits
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.base import Conditioning, Family, FlowTask, TokenPlan, Voice
from f5serve.families.cosyvoice import checkpoint, locate
from f5serve.families.cosyvoice.clip import ClipEncoder
from f5serve.families.cosyvoice.conditioning import TokenConditioning
from f5serve.families.cosyvoice.config import GUIDANCE, MEL, Config, read_config, read_decoder_spec
from f5serve.families.cosyvoice.encoder import token_encoder
from f5serve.families.cosyvoice.text import Tokenizer, closed, spoken_tags
from f5serve.families.cosyvoice.version import CODES, Version
from f5serve.families.speaker import SPEAKER_ENCODER
from f5serve.families.token_family import (
    FRAMES_PER_TOKEN,
    Conditions,
    TokenFamily,
    TokenVoice,
    length_bounds,
    make_task,
    random_task,
)
from f5serve.nn.decoder import DecoderSpec, LanguageModel
from f5serve.nn.device import DTYPES
from f5serve.nn.flow import Network
from f5serve.nn.mel import log_mel
from f5serve.nn.sampling import TokenTask
from f5serve.nn.weights import with_weights
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace
from f5serve.vocoders.hift import HiFT

LONGEST_SILENCE = 5  # tokens
_NOISE_FRAMES = 15_000  # which upstream draws for each channel in turn


def published_info(version: Version) -> ModelInfo:
    return ModelInfo(
        "cosyvoice",
        MEL.sample_rate,
        MEL.hop_length,
        Options(steps=10, cfg_strength=GUIDANCE, speed=1.0),
        window_seconds=25.0,  # after a clip of 5 s, that leaves about 70 tokens of English or 80 Chinese characters
        normaliser=Normaliser(version.language, tags=spoken_tags(version.tags), keeps_kanji=True),
        natural_speeds=(1.0, 1.0),
        streams_in_chunk=True,
        needs_transcript=False,
        refused_options=("sway", "duration"),
    )


class CosyVoice(TokenFamily):
    def __init__(self, settings: Settings) -> None:
        self.version, folder = locate.locate(settings.model)
        super().__init__(settings, published_info(self.version), folder)

    @classmethod
    def claims(cls, settings: Settings) -> bool:
        return locate.is_cosyvoice(settings.model)

    def resolved(self) -> Family:
        config = self.config  # a fault in it shows before the long download
        self.folder.files(*self.folder.needed)
        checkpoint.checked_weights(self.folder.file(locate.FLOW), checkpoint.flow_shapes(config.flow))
        checkpoint.checked_weights(self.folder.file(locate.LANGUAGE_MODEL), checkpoint.decoder_shapes(self._decoder))
        return super().resolved()

    @cached_property
    def config(self) -> Config:
        return read_config(self.folder.file(self.version.config), self.version)

    @cached_property
    def _decoder(self) -> DecoderSpec:
        return read_decoder_spec(self.folder.file(locate.DECODER_CONFIG), self.version)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        vocab, merges, config = self.folder.files(locate.VOCAB, locate.MERGES, locate.TOKENIZER_CONFIG)
        tokenizer, rows = Tokenizer(vocab, merges, config, self.version.tags), self._decoder.first_output
        if tokenizer.size > rows:
            raise InputError(f"{vocab} and its tags make {tokenizer.size:,} tokens, but the model has {rows:,}")
        return tokenizer

    @cached_property
    def _clip_encoder(self) -> ClipEncoder:
        tokenizer, speaker_encoder = self.folder.files(self.version.speech_tokenizer, SPEAKER_ENCODER)
        return ClipEncoder(tokenizer, speaker_encoder, self.config.flow.speaker_dim)

    @property
    def name(self) -> str:
        return "/".join([self.folder.name, *(Path(each.name).name for each in self.folder.stand_ins.values())])

    @property
    def stock(self) -> bool:
        return self.folder.root == HubFile(self.version.stock_repo, "")

    @cached_property
    def info(self) -> ModelInfo:
        return replace(
            self._published, defaults=replace(self._published.defaults, cfg_strength=self.config.flow.guidance)
        )

    @cached_property
    def fingerprint(self) -> str:
        names = sorted(set(self.folder.needed) - {locate.VOCODER})
        return digest_of(self._published.family, *map(file_digest, self.folder.files(*names)))

    @cached_property
    def vocoder(self) -> HiFT:
        config, path = self.config, self.folder.file(locate.VOCODER)
        return HiFT(config.hift, config.mel, checkpoint.read_weights(path), path)

    def load_network(self) -> Network:
        return checkpoint.network(self.folder.file(locate.FLOW), self.config.flow)

    def load_language_model(self) -> LanguageModel:
        weights = checkpoint.decoder_weights(self.folder.file(locate.LANGUAGE_MODEL), self._decoder)
        return LanguageModel(self._decoder, self.config.sampling, weights)

    def load_conditioning(self, device: torch.device, precision: str, *, reference: bool = False) -> Conditioning:
        spec = self.config.flow
        weights = checkpoint.encoder_weights(self.folder.file(locate.FLOW), spec)
        graphs = device.type == "cuda" and not reference
        return TokenConditioning(
            with_weights(lambda: token_encoder(spec), weights), device, DTYPES[precision], graphs=graphs
        )

    def warm_up(self) -> None:
        super().warm_up()
        fixed_noise()

    def prepare_voice(self, clip: Clip) -> TokenVoice:
        speech, gain = prepare_reference(clip, MEL.sample_rate, needs_transcript=False)
        with self._loading:
            tokenizer, clip_encoder = self.tokenizer, self._clip_encoder
        tokens, speaker = clip_encoder.encode(speech)
        mel = log_mel(torch.from_numpy(speech.samples), self.config.mel)
        count = min(len(tokens), len(mel) // FRAMES_PER_TOKEN)
        return TokenVoice(
            mel[: count * FRAMES_PER_TOKEN],
            speech.transcript,
            gain,
            Pace.of(speech, MEL.hop_length),
            tuple(tokens[:count]),
            speaker,
            tuple(tokenizer.encode(speech.transcript)),
        )

    def flow_task(self, voice: Voice, chunk: Chunk) -> TokenPlan:
        assert isinstance(voice, TokenVoice)
        options = chunk.options
        if not (text := self.tokenizer.encode(closed(chunk.text))):
            raise InputError("text is empty")
        prompt = self._prompt(voice, text, options.instructions or "")

        def flow_task(tokens: Sequence[int]) -> FlowTask:
            conditions = Conditions((*voice.tokens, *tokens), voice.speaker)
            return make_task(voice.mel, len(conditions.tokens) * FRAMES_PER_TOKEN, conditions, options, fixed_noise())

        least, most = length_bounds(voice, len(text), self.config.tokens_per_text_token)
        task = TokenTask(prompt, least, most, int(options.seed or 0))
        keep = partial(without_long_silences, self.version.silence)
        return TokenPlan(task, keep, flow_task, FRAMES_PER_TOKEN, self.config.flow.lookahead, self.version.hop_blocks)

    def _prompt(self, voice: TokenVoice, text: list[int], instructions: str) -> tuple[int, ...]:
        """The model goes on from the clip's speech only if it knows the words, and is not told to speak otherwise."""
        goes_on = voice.text_tokens and not instructions
        said, speech = (voice.text_tokens, voice.tokens) if goes_on else ((), ())
        start, *rest = map(self._decoder.input_for, (self.version.start, self.version.task, *speech))
        return start, *self.tokenizer.preamble(self.version.system_prompt, instructions), *said, *text, *rest

    def probe_task(self, prompt: Tensor, frames: int) -> FlowTask:
        return random_task(prompt, frames, CODES, self.config.flow.speaker_dim, GUIDANCE)


def without_long_silences(silence: frozenset[int], tokens: Sequence[int]) -> list[int]:
    kept, run = [], 0
    for token in tokens:
        run = run + 1 if token in silence else 0
        if run <= LONGEST_SILENCE:
            kept.append(token)
    return kept


@cache
def fixed_noise() -> Tensor:
    """[MAX_FRAMES, channels]: upstream starts every flow from the same noise, so a seed chooses only the tokens."""
    noise = torch.randn(MEL.channels, _NOISE_FRAMES, generator=torch.Generator().manual_seed(0))
    return noise[:, : limits.MAX_FRAMES].T.contiguous()
