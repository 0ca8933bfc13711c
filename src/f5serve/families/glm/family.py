"""GLM-TTS has a Llama write speech tokens, and a flow that knows the speaker turn the clip's and those into a mel."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from f5serve.audio.decode import resample
from f5serve.audio.reference import prepare_reference
from f5serve.checkpoint.config import read_json
from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.checkpoint.tensors import Weights, check_finite
from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.families.base import Conditioning, Family, FlowTask, TokenPlan, Voice
from f5serve.families.glm import checkpoint, config, locate
from f5serve.families.glm.conditioning import SpeakerConditioning
from f5serve.families.glm.config import GUIDANCE, MEL, SPEAKER_DIM
from f5serve.families.glm.speech_tokenizer import CODES, SpeechTokenizer, WhisperSpec
from f5serve.families.glm.text import NORMALISER, closed, prompt_text
from f5serve.families.glm.tokenizer import Tokenizer
from f5serve.families.speaker import SpeakerEncoder
from f5serve.families.stock_decoder import read_decoder_spec
from f5serve.families.text_encoder.conditioning import TextEncoder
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
from f5serve.nn.device import DTYPES, resolve_device
from f5serve.nn.flow import Network
from f5serve.nn.mel import SPEECH_RATE, log_mel
from f5serve.nn.sampling import TokenTask
from f5serve.nn.weights import with_weights
from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace
from f5serve.vocoders.hift import HiFT

GLM = ModelInfo(
    "glm",
    MEL.sample_rate,
    MEL.hop_length,
    Options(steps=10, cfg_strength=GUIDANCE, speed=1.0),
    window_seconds=20.0,  # after a clip of 5 s, that leaves about upstream's 60 Chinese characters
    normaliser=NORMALISER,
    natural_speeds=(1.0, 1.0),
    ignored_options=("instructions",),
    refused_options=("sway", "duration"),
)


class GlmTts(TokenFamily):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, GLM, locate.locate(settings.model))

    @classmethod
    def claims(cls, settings: Settings) -> bool:
        return locate.is_glm(settings.model)

    def resolved(self) -> Family:
        _ = self._fixed_ratio, self._decoder  # a fault in the small files shows before the long download
        self.folder.files(*locate.FILES)
        checkpoint.read_flow(self.folder.file(locate.FLOW))
        self._read_whisper()
        self._read_llama()
        return super().resolved()

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(*self.folder.files(locate.RANKS, locate.TOKENIZER_CONFIG))

    @cached_property
    def _fixed_ratio(self) -> float | None:
        return config.read_flow_config(self.folder.file(locate.CONFIG))

    @cached_property
    def _decoder(self) -> DecoderSpec:
        path, tokenizer = self.folder.file(locate.DECODER_CONFIG), self.tokenizer
        spec = read_decoder_spec(path, "llama", config.LLAMA)
        if tokenizer.size > spec.inputs:
            raise InputError(f"In {path}, vocab_size is {spec.inputs:,}, but the tokenizer has {tokenizer.size:,}")
        return replace(spec, first_output=tokenizer.first_audio)

    @cached_property
    def _clip_encoders(self) -> tuple[SpeechTokenizer, SpeakerEncoder]:
        spec, weights = self._read_whisper()
        check_finite(weights, str(self.folder.file(locate.SPEECH_TOKENIZER)))
        speaker_encoder = SpeakerEncoder(self.folder.file(locate.SPEAKER), SPEAKER_DIM)
        return SpeechTokenizer(spec, weights, resolve_device(self.settings)), speaker_encoder

    def _read_whisper(self) -> tuple[WhisperSpec, Weights]:
        spec = config.read_whisper_spec(self.folder.file(locate.SPEECH_CONFIG))
        return spec, checkpoint.read_whisper(self.folder.file(locate.SPEECH_TOKENIZER), spec)

    def _read_llama(self) -> Weights:
        spec, tied = self._decoder, read_json(self.folder.file(locate.DECODER_CONFIG)).get("tie_word_embeddings")
        return checkpoint.read_llama(locate.shards(self.folder), spec, tied=bool(tied))

    @property
    def stock(self) -> bool:
        return self.folder.root == locate.STOCK

    @property
    def info(self) -> ModelInfo:
        return GLM

    @cached_property
    def fingerprint(self) -> str:
        files = self.folder.files(*sorted(set(locate.FILES) - {locate.VOCODER})) + locate.shards(self.folder)
        with ThreadPoolExecutor() as pool:  # a first start reads nine gigabytes
            return digest_of(GLM.family, *pool.map(file_digest, files))

    @cached_property
    def vocoder(self) -> HiFT:
        return checkpoint.vocoder(self.folder.file(locate.VOCODER))

    def load_network(self) -> Network:
        return checkpoint.network(self.folder.file(locate.FLOW))

    def load_language_model(self) -> LanguageModel:
        stock = self._read_llama()
        check_finite(stock, str(self.folder.file(locate.DECODER_CONFIG).parent))
        weights = checkpoint.decoder_weights(stock, self._decoder, self.tokenizer.stop)
        return LanguageModel(self._decoder, config.SAMPLING, weights)

    def load_conditioning(self, device: torch.device, precision: str, *, reference: bool = False) -> Conditioning:
        spec, weights = checkpoint.encoder(self.folder.file(locate.FLOW))
        encoder = with_weights(lambda: TextEncoder(spec), weights).to(device, DTYPES[precision])
        return SpeakerConditioning(encoder, device, graphs=device.type == "cuda" and not reference)

    def prepare_voice(self, clip: Clip) -> TokenVoice:
        speech, gain = prepare_reference(clip, MEL.sample_rate)
        with self._loading:
            tokenizer, (speech_tokenizer, speaker_encoder) = self.tokenizer, self._clip_encoders
        samples = torch.from_numpy(resample(speech.samples, speech.rate, SPEECH_RATE))
        return TokenVoice(
            log_mel(torch.from_numpy(speech.samples), MEL),
            speech.transcript,
            gain,
            Pace.of(speech, MEL.hop_length),
            tuple(speech_tokenizer.encode(samples)),
            speaker_encoder.encode(samples),
            tuple(tokenizer.encode(prompt_text(speech.transcript))),
        )

    def flow_task(self, voice: Voice, chunk: Chunk) -> TokenPlan:
        assert isinstance(voice, TokenVoice)
        tokenizer, options = self.tokenizer, chunk.options
        if not (text := tokenizer.encode(closed(chunk.text))):
            raise InputError("text has nothing that this model can say")
        heard = (tokenizer.first_audio + token for token in voice.tokens)
        prompt = (*voice.text_tokens, *text, tokenizer.begin_of_audio, *heard)

        def flow_task(tokens: Sequence[int]) -> FlowTask:
            conditions = Conditions((*voice.tokens, *tokens), voice.speaker)
            return make_task(voice.mel, frames_for(len(conditions.tokens)), conditions, options)

        task = TokenTask(prompt, *length_bounds(voice, len(text), self._fixed_ratio), int(options.seed or 0))
        return TokenPlan(task, list, flow_task, FRAMES_PER_TOKEN, lookahead=0)

    def probe_task(self, prompt: Tensor, frames: int) -> FlowTask:
        return random_task(prompt, frames, CODES, SPEAKER_DIM, GUIDANCE)


def frames_for(tokens: int) -> int:
    """Rounded as upstream does, which leaves some counts a frame short."""
    return int(tokens / config.TOKEN_RATE * config.FRAME_RATE)
