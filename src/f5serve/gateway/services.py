"""What the routes share, and how a route asks for it."""

from collections import defaultdict
from typing import Annotated

from fastapi import Depends, Request

from f5serve.core.memory_budget import MemoryBudget
from f5serve.core.tracing import open_tracer
from f5serve.gateway.config import Config
from f5serve.gateway.encoders import Encoders
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.lanes import Lanes
from f5serve.gateway.metrics import GatewayMetrics
from f5serve.gateway.models import Deployment, Deployments
from f5serve.gateway.places import Places
from f5serve.gateway.recorder import Records
from f5serve.gateway.turns import Turns
from f5serve.gateway.voices.clips import ClipCache
from f5serve.gateway.voices.store import VoiceStore
from f5serve.gateway.voices.whisper import Whisper

_INLINE_CACHE_BYTES = 64 << 20
_SMALL_BUFFER_MB = 2
_KEY_SHARE = 0.75  # of the memory budget


class Services:
    def __init__(self, config: Config) -> None:
        self.store = VoiceStore(config.voices_dir, config.max_voices)
        self.inline_clips = ClipCache(_INLINE_CACHE_BYTES)
        self.whisper = Whisper(config.asr_model)
        self.models = Deployments(config)
        share = _KEY_SHARE if config.keys else 1.0
        self.budget = MemoryBudget("Large uploads and whole replies", config.max_buffered_mb, _SMALL_BUFFER_MB, share)
        self.metrics = GatewayMetrics(config.keys.names() or [OPERATOR], self.models.by_name, lambda: self.budget.used)
        self.tracer = open_tracer("f5serve-gateway")
        self.records = Records(self.metrics, self.tracer)
        self.places = Places(config)
        self.lanes = Lanes()
        self.turns: defaultdict[str, Turns] = defaultdict(Turns)
        self.encoders = Encoders()

    async def model_for(self, owner: str, name: str | None, voice: str | None) -> Deployment:
        """The named model, or else the stored voice's, or else the default. With one model, no voice is read."""
        if voice and len(self.models.by_name) > 1 and not self.models.find(name):
            stored = await self.lanes.run(owner, "short", self.store.find, owner, voice)
            if stored.model:
                return self.models.of_voice(stored.model)
        return self.models.route(name)

    def close(self) -> None:
        for part in (self.models, self.whisper, self.lanes, self.encoders, self.tracer):
            part.close()


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _owner(request: Request) -> str:
    return str(request.state.record.caller.owner)


Shared = Annotated[Services, Depends(_services)]
Owner = Annotated[str, Depends(_owner)]
