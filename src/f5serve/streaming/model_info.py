"""What the chunker, the gateway and clients must know of a model. They get it from the server's description."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from f5serve import demo
from f5serve.audio.reference import prepare_reference
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.fields import declarations
from f5serve.core.limits import MAX_FRAMES
from f5serve.core.options import DEPLOYMENT, Options, check_instructions
from f5serve.core.settings import Settings
from f5serve.text.lexicon_file import read_lexicon
from f5serve.text.normaliser import Between, Normaliser
from f5serve.text.pace import Pace
from f5serve.text.request_lexicon import request_entries

STOCK_LANGUAGE = "auto"  # the default for published models. A fine-tune's language cannot be guessed
COSYVOICE_2, COSYVOICE_3, GLM_TTS = "CosyVoice2-0.5B", "Fun-CosyVoice3-0.5B-2512", "GLM-TTS"
F5_STOCK_MODELS = (
    "demo",
    "F5TTS_v1_Base",
    "F5TTS_Base",
    "F5TTS_Base_bigvgan",
    "F5TTS_v1_Small",
    "F5TTS_Small",
    "E2TTS_Base",
    "E2TTS_Small",
)
STOCK_MODELS = (*F5_STOCK_MODELS, COSYVOICE_2, COSYVOICE_3, GLM_TTS)  # each wins over a folder of its name


@dataclass(frozen=True)
class ModelInfo:
    family: str
    sample_rate: int
    hop_length: int  # samples in a mel frame
    defaults: Options  # of options tagged DEPLOYMENT, since only those reach clients and their chunk keys
    max_frames: int = MAX_FRAMES  # of the reference and one chunk together
    window_seconds: float = 22.0  # likewise, to aim for
    lost_frames: int = 0  # by which the vocoder's audio is shorter than its mel
    normaliser: Normaliser = field(default_factory=Normaliser)
    natural_speeds: tuple[float, float] = (0.25, 4.0)  # at which it speaks well. A stretch does the rest
    streams_in_chunk: bool = False  # it can send a chunk's audio in parts, as they are made
    needs_transcript: bool = True  # of a reference clip
    ignored_options: tuple[str, ...] = ()  # accepted, and never sent to it
    refused_options: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in ("natural_speeds", "ignored_options", "refused_options"):
            object.__setattr__(self, name, tuple(getattr(self, name)))  # JSON makes it a list
        if untagged := self.defaults.given().keys() - declarations(Options, DEPLOYMENT):
            raise ValueError(f"{self.family} can have no default for {', '.join(sorted(untagged))}: tag it DEPLOYMENT")

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop_length

    def options_for(self, given: Options, voice: Options | None = None) -> Options:
        """What the model is asked for: the `applicable` options over its defaults."""
        return self.applicable(given, voice).over(self.defaults)

    def applicable(self, given: Options, voice: Options | None = None) -> Options:
        """`given` over a stored voice's defaults, without those that the model ignores.

        Only what is `given` can be refused, since a stored voice serves every model.
        """
        if refused := [name for name in given.given() if name in self.refused_options]:
            raise InputError(f"{' and '.join(refused)} cannot be used with a {self.family} model")
        options = (given.over(voice) if voice else given).without(self.ignored_options + self.refused_options)
        check_instructions(options.instructions)
        return options

    def model_speed(self, speed: float) -> float:
        """What the model is asked for, where the listener is to hear `speed`."""
        slowest, fastest = self.natural_speeds
        return min(max(speed, slowest), fastest)

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> "ModelInfo":
        """From the keys of `describe`. A server or model repository that names no family holds F5."""
        defaults, normaliser = Options.defaults_in(description), Normaliser.described(description)
        if description.get("stock") and not normaliser.language:  # the first release leaves this to its clients
            normaliser = replace(normaliser, language=STOCK_LANGUAGE)
        return replace(
            F5_TTS,
            **{name: description[name] for name in _PLAIN if name in description},
            defaults=defaults if "family" in description else defaults.over(F5_TTS.defaults),
            normaliser=normaliser,
        )

    def describe(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PLAIN} | self.defaults.given() | self.normaliser.describe()

    def deployed(self, settings: Settings) -> "ModelInfo":
        """With a deployment's defaults, language, lexicon and chunk length over the model's own."""
        own = self.normaliser
        normaliser = replace(
            own,
            language=settings.language or own.language,
            lexicon=read_lexicon(settings.lexicon) if settings.lexicon else own.lexicon,
            chunk_seconds=settings.chunk_seconds
            or (demo.CHUNK_SECONDS if settings.model == "demo" else own.chunk_seconds),
        )
        return replace(self, defaults=self.options_for(settings.defaults), normaliser=normaliser)

    def with_lexicon(self, entries: Mapping[str, str]) -> "ModelInfo":
        return replace(self, normaliser=self.normaliser.with_lexicon(entries))

    def for_request(self, lexicon: object, text: str, between: Between = lambda: None) -> "ModelInfo":
        """With a request's own lexicon, if it has one, within the limits."""
        return self if lexicon is None else self.with_lexicon(request_entries(lexicon, text, between))

    def pace(self, clip: Clip) -> Pace:
        """Check a clip as the model will, and measure it. This takes milliseconds, so keep the result."""
        speech, _ = prepare_reference(clip, self.sample_rate, needs_transcript=self.needs_transcript)
        return Pace.of(speech, self.hop_length)


_PLAIN = [each.name for each in fields(ModelInfo) if each.name not in ("defaults", "normaliser")]

F5_TTS = ModelInfo(
    "f5",
    24_000,
    256,
    Options(steps=16, cfg_strength=2.0, sway=-1.0, speed=1.0),
    lost_frames=1,
    natural_speeds=(1.0, 1.0),
    ignored_options=("instructions",),
)
