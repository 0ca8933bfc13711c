"""One context: a reply whose text arrives in messages. `speak` is its whole way, and cancelling it stops every part."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from functools import partial

import anyio

from f5serve.audio.encode import check_output, held_back
from f5serve.core.chunk import Chunk
from f5serve.core.errors import InputError
from f5serve.core.options import Options
from f5serve.gateway.cartesia.messages import DELAY_MS, Message
from f5serve.gateway.cartesia.sender import ContextSender, Peer
from f5serve.gateway.cartesia.transcript import Part, Transcript
from f5serve.gateway.cast import Cast
from f5serve.gateway.lanes import LONG_TEXT, Lane
from f5serve.gateway.meter import Meter
from f5serve.gateway.models import Deployment
from f5serve.gateway.recorder import RequestRecord
from f5serve.gateway.services import Services
from f5serve.gateway.speech_request import voice_name
from f5serve.gateway.turns import Planner
from f5serve.streaming.chunker import Chunker
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.stream import AudioStream
from f5serve.text.feed import Signal

AHEAD_SECONDS = 6.0  # no chunk is begun while the listener has more. LiveKit never cancels, and only stops reading
GATHERING = 0.5  # of that, while text is still coming. Sentences then share chunks, each of which pays for the clip


class Context:
    """Its settings are those of its `first` message, which is checked here and must then be added."""

    def __init__(self, id: str, first: Message, record: RequestRecord, services: Services) -> None:
        assert record.caller
        self.id, self.record = id, record
        self._settings = first.settings()._replace(voice=voice_name(first.voice))
        self._owner, self._services = record.caller.owner, services
        self._model_id = first.model_id
        self._model = services.models.find(first.model_id)  # if None, it is known once the voice has been read
        self._named_models: set[Deployment] = set()  # by any of its messages
        record.model = services.models.route(first.model_id).name  # until its voice has been read
        if not first.audio.is_raw:
            raise InputError(f"output_format.container must be raw on the socket, not {first.audio.container}")
        check_output(first.audio.format, first.audio.sample_rate)
        self._options, self._output = Options(**first.given()), first.output()
        self._with_words, self._delay_ms = first.add_timestamps is not False, float(DELAY_MS)
        self._stream: AudioStream | None = None
        self._chunker: Chunker | None = None
        self._has_text, self._planned_at = False, 0.0  # the second is when its first chunk was
        self.transcript = Transcript(self._seconds_ahead)

    def add(self, message: Message) -> None:
        text, transcript = message.transcript or "", self.transcript
        if changed := self._settings.changed_by(message.settings()):
            raise InputError(f"{changed} cannot change within a context. Use a new context_id")
        if named := self._services.models.find(message.model_id):
            self._named_models.add(named)
            self._check_model()
        if transcript.timeout:
            raise transcript.timeout
        if transcript.has_ended:
            if text.strip():
                raise InputError('Text came after "continue": false had ended the context. Use a new context_id')
            return
        if message.max_buffer_delay_ms is not None:
            self._delay_ms = message.max_buffer_delay_ms
        transcript.add(text, self._delay_ms / 1000)
        self.record.characters = transcript.length
        if not message.continues:
            transcript.end()
        elif message.flush:
            transcript.cut()

    async def speak(self, peer: Peer) -> None:
        await self._speak_text(peer)
        if self.transcript.timeout:
            raise self.transcript.timeout

    def _check_model(self) -> None:
        if self._model and self._named_models - {self._model}:
            raise InputError(
                f"model_id cannot change within a context, and this one's is {self._model.name!r}. Use a new context_id"
            )

    async def _speak_text(self, peer: Peer) -> None:
        model = self._model = await self._services.model_for(self._owner, self._model_id, self._settings.voice)
        self.record.model = model.name
        self._check_model()
        info, stopping = await model.info(), peer.stopping
        output, meter = self._output(info.sample_rate), Meter(self.record, self._services.metrics)
        sender = ContextSender(peer, self.id, output, meter, self._services.encoders, with_words=self._with_words)
        async with sender.sending(lambda: self.transcript.heard_at):
            with meter, closing(Planner(self._services.turns[self._owner])) as planner:
                chunks = self._chunks(info, planner, stopping)
                if not (first := await anext(chunks, None)):
                    return
                # Triton may have begun to drain with the gateway, before this context had any text to speak.
                synthesize = partial(self._cast.synthesize, model.balancer, self.record, is_owed=stopping.is_set)
                rate, is_answered = info.sample_rate, False
                self._stream = AudioStream(
                    first,
                    synthesize,
                    rate,
                    streaming=True,
                    in_parts=info.streams_in_chunk,
                    voice_loudness=self._cast.loudness,
                    # A whole chunk is encoded by itself, to its end.
                    held_back=held_back(output.format, rate, output.rate) if info.streams_in_chunk else 0.0,
                )
                async with aclosing(self._stream.pieces(chunks)) as pieces:
                    async for piece in pieces:
                        if not is_answered:
                            is_answered = True
                            meter.answered()
                            meter.first_audio(time.monotonic() - self._planned_at)  # not the wait for its text
                        await sender.send_piece(piece)
                        del piece  # megabytes, and the next may be many seconds away

    def _seconds_ahead(self) -> float:
        return self._stream.seconds_ahead() if self._stream else 0.0

    async def _wait_while_ahead(self, seconds: float, *, unless: asyncio.Event) -> None:
        while (spare := self._seconds_ahead() - seconds) > 0 and not unless.is_set():
            with anyio.move_on_after(max(spare, 0.1)):  # a chunk that is late is not being played
                await unless.wait()

    async def _chunks(self, info: ModelInfo, planner: Planner, stopping: asyncio.Event) -> AsyncGenerator[Chunk, None]:
        transcript = self.transcript
        while True:
            await self._wait_while_ahead(GATHERING * AHEAD_SECONDS, unless=transcript.ended)
            await self._wait_while_ahead(AHEAD_SECONDS, unless=stopping)
            lane: Lane = "later" if self._stream else "short" if transcript.length <= LONG_TEXT else "long"
            if not self._stream:
                self._planned_at = time.monotonic()
            is_whole = transcript.has_ended or transcript.timeout
            plan = partial(self._next_chunk, transcript.take(), info, planner)
            if chunk := await self._services.lanes.run(self._owner, lane, planner.run, plan):
                transcript.note_chunk()
                yield chunk
            elif is_whole:
                return
            else:
                await transcript.wait()

    def _next_chunk(self, parts: list[Part], info: ModelInfo, planner: Planner) -> Chunk | None:
        """On a lane's thread. The voice is loaded in the same trip as the first text is read."""
        if not self._chunker:
            load = partial(self._services.store.load_for, info, self._owner)
            self._cast = Cast(load(voice_name(self._settings.voice)), load, self._options, info)
            _, pace, options = self._cast.own
            self._chunker = Chunker(
                pace,
                options,
                info,
                streaming=True,
                between=planner.between,
                speakers=self._cast.speakers,
                by_clause=True,
            )
        for part in parts:
            if isinstance(part, str):
                self._chunker.feed(part)
                self._has_text |= not part.isspace()
            elif part is Signal.CUT:
                self._chunker.cut()
            elif self._has_text:  # a turn in which the agent says nothing is no mistake
                self._chunker.flush()
        return next(self._chunker.ready(), None)
