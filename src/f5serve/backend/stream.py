"""`f5_tts_stream`: a narrator in front of f5_tts, which answers with each piece of audio as it is made."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from f5serve import demo
from f5serve.audio.cache import VoiceCache
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference, reference_key
from f5serve.backend.backlog import Backlog
from f5serve.backend.capacity import STREAM_BUFFER_MB, max_streams
from f5serve.backend.front import FrontModel, Request
from f5serve.backend.parameters import ALPHABET, STREAM_BUFFER, whole_number
from f5serve.backend.relay import Relay
from f5serve.backend.replies import Reply
from f5serve.core.clip import Clip
from f5serve.core.futures import when_done
from f5serve.core.limits import SAMPLE_RATE
from f5serve.core.options import Options
from f5serve.core.settings import Settings
from f5serve.streaming.chunker import write_script
from f5serve.streaming.stream import Narration, Piece
from f5serve.text.normaliser import Normaliser
from f5serve.text.pace import Pace

_PACE_CACHE_BYTES = 16 * 2**20


@dataclass(frozen=True)
class _KnownPace:
    """All that the narrator needs of a voice. f5_tts keeps the rest."""

    pace: Pace

    @property
    def nbytes(self) -> int:
        return len(self.pace.transcript.encode())


class StreamModel(FrontModel):
    kinds = ("stream",)

    def open(self, settings: Settings, parameters: Mapping[str, str]) -> None:
        self._reading = Normaliser.from_settings(settings, parameters.get(ALPHABET))
        self._paces: VoiceCache[_KnownPace] = VoiceCache(_PACE_CACHE_BYTES)
        self._relay = Relay(settings.max_queue)
        self._backlog = Backlog(whole_number(parameters, STREAM_BUFFER, STREAM_BUFFER_MB))
        self.metrics.gauge("open_streams", lambda: len(self.replies))
        self.metrics.declare(["first_audio_seconds"], kind="stream")
        self._reading.warm_up()
        path, transcript = demo.clip()
        write_script(transcript, self._pace(Clip(*decode(path), transcript)), Options(), Normaliser(), streaming=True)

    def warm(self) -> None:
        self._relay.cancel("").result()

    def places(self, settings: Settings) -> int:
        return max_streams(settings.max_queue)

    def begin(self, request: Request, reply: Reply) -> None:
        options, span, began = request.options, request.span, time.monotonic()
        pace = self._pace(request.clip)
        span.stage("voice", (paced := time.monotonic()) - began)
        script = write_script(request.text, pace, options, self._reading, streaming=True, between=reply.check)
        span.stage("text", time.monotonic() - paced)
        self._backlog.admit(reply, request.expected_seconds(pace))
        reply.on_end(partial(self._backlog.release, reply))
        narration = Narration(script, partial(self._relay.submit, request.clip, span))
        reply.on_end(partial(self._drop, narration, reply))
        self._follow(narration, options, reply, opening=script.live)

    def _follow(self, narration: Narration, options: Options, reply: Reply, *, opening: bool = False) -> None:
        """Send each piece from the thread that brought it."""

        def forward(piece: Piece) -> None:
            if piece.cancelled():
                reply.cancel()
            elif (samples := piece.result()) is None:
                reply.finish()
            else:
                self._backlog.sending(reply, len(samples) / SAMPLE_RATE)
                reply.send(samples, options, final=False)
                if opening:
                    self.metrics.note("first_audio_seconds", time.monotonic() - reply.arrived, kind="stream")
                self._follow(narration, options, reply)

        when_done(narration.next_piece(), lambda piece: self.attempt(reply, partial(forward, piece)))

    def _drop(self, narration: Narration, reply: Reply) -> None:
        if reply.ended.cancelled() or reply.ended.exception():
            narration.cancel()
            self._relay.cancel(narration.stream)

    def _pace(self, clip: Clip) -> Pace:
        arguments = clip.samples, clip.rate, clip.transcript
        return self._paces.get(reference_key(*arguments), lambda: _KnownPace(prepare_reference(*arguments).pace)).pace
