"""What the routes share, and how a route asks for it."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from fastapi import Depends, Request

from f5serve.audio.cache import VoiceCache
from f5serve.gateway.config import Config
from f5serve.gateway.metrics import Metrics
from f5serve.gateway.models import Models
from f5serve.gateway.voices.store import VoiceStore
from f5serve.gateway.voices.voice import Speaker
from f5serve.gateway.voices.whisper import Whisper

_INLINE_CACHE_BYTES = 64 << 20
_STARTERS = 32


class Services:
    def __init__(self, config: Config) -> None:
        self.store = VoiceStore(config.voices_dir, config.max_voices)
        self.inline_clips: VoiceCache[Speaker] = VoiceCache(_INLINE_CACHE_BYTES)
        self.whisper = Whisper(config.asr_model)
        self.metrics = Metrics()
        self.models = Models(config)
        # Speech has threads of its own, so that it never waits behind uploads or Whisper, nor a stream behind a start.
        self.starters = ThreadPoolExecutor(_STARTERS, "f5serve-start")
        self.encoders = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "f5serve-encode")

    def close(self) -> None:
        self.models.close()
        self.whisper.close()
        self.starters.shutdown()
        self.encoders.shutdown()


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _owner(request: Request) -> str:
    return str(request.state.owner)


Shared = Annotated[Services, Depends(_services)]
Owner = Annotated[str, Depends(_owner)]
