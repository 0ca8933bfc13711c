"""Text to speech. `_speak` is a request's whole way, and cancelling its task stops every part of it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any, NamedTuple

from fastapi import APIRouter, Request, Response
from starlette.types import Send

from f5serve.audio.encode import FORMATS, check_output, held_back
from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.gateway.cast import Cast
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.headers import dropped_characters, escaped, ignored_fields
from f5serve.gateway.lanes import LONG_TEXT, Lane
from f5serve.gateway.meter import Meter
from f5serve.gateway.recorder import RequestRecord
from f5serve.gateway.services import Owner, Services, Shared
from f5serve.gateway.speech_request import (
    OPENAI_MAX_CHARACTERS,
    SCHEMA,
    SMALL_BODY_BYTES,
    SpeechRequest,
    parse_request,
    voice_name,
)
from f5serve.gateway.speech_response import EVENT_STREAM, AudioSender, UntilHangUp
from f5serve.gateway.turns import Planner
from f5serve.gateway.voices.clips import read_upload
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import Speaker
from f5serve.streaming.stream import AudioStream, planned

router = APIRouter(tags=["Speech"])

AUDIO_TYPES: dict[str, Any] = {each.media_type: {} for each in FORMATS.values()}
Parse = Callable[[bytearray], SpeechRequest]


@router.post(
    "/v1/audio/speech",
    response_class=Response,
    responses={200: {"description": "Audio, sent as it is made", "content": AUDIO_TYPES | {EVENT_STREAM: {}}}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": SCHEMA}}}},
)
async def create_speech(request: Request, owner: Owner, services: Shared) -> Response:
    """Speak text in a stored voice, or in the voice of an inline clip."""
    return await answer(parse_request, request, owner, services)


async def answer(parse: Parse, request: Request, owner: str, services: Services) -> Response:
    body = bytearray()
    async for part in request.stream():  # `request.body` would keep it for as long as the speech lasts
        body += part
    return UntilHangUp(partial(_speak, parse, body, request, owner, services))


async def _speak(parse: Parse, body: bytearray, request: Request, owner: str, services: Services, send: Send) -> None:
    record: RequestRecord = request.state.record
    run = partial(services.lanes.run, owner)
    asked = parse(body) if len(body) <= SMALL_BODY_BYTES else await run("clip", parse, body)
    body.clear()

    record.model, record.characters = services.models.route(asked.model).name, len(asked.input)  # for a refusal
    model = await services.model_for(owner, asked.model, None if asked.has_clip() else voice_name(asked.voice))
    record.model = model.name
    check_output(asked.format, asked.sample_rate)  # now, or a Triton that is down would hide the mistake
    info = await model.info()
    output = asked.output(info.sample_rate, request.headers)
    inline = await run("clip", _inline_clip, asked, info, owner, services) if asked.has_clip() else None

    with closing(Planner(services.turns[owner])) as planner:
        load = partial(services.store.load_for, info, owner)
        plan = await run(_lane(asked), _plan, asked, inline, info, output, load, planner)
        record.span.stage("plan", record.elapsed())
        headers = {"X-Model": escaped(model.name), "X-Seed": str(plan.cast.own.options.seed)}
        headers |= ignored_fields(asked.ignored(info)) | dropped_characters(plan.dropped)
        meter, as_events = Meter(record, services.metrics), asked.stream_format == "sse"
        sender = AudioSender(send, headers, output, meter, as_events=as_events, with_words=bool(asked.timestamps))

        async def plan_later(next_chunk: Callable[[], Chunk | None]) -> Chunk | None:
            if not output.streamed:
                return next_chunk()  # all are planned already
            await sender.under_way.wait()  # planning would take the GIL from the first audio
            return await services.lanes.run(owner, "later", planner.run, next_chunk)

        is_measured = plan.cast.own.options.loudness is not None and not output.streamed  # whole, as it is sent
        synthesize = partial(plan.cast.synthesize, model.balancer, record)
        streaming = asked.streaming and not is_measured
        del asked  # it may hold megabytes of base64
        async with sender.sending():
            with services.budget.buffer(owner, "The whole reply", "A stream needs no room") as reserve:
                reserve(plan.whole_bytes)
                rate, in_parts = info.sample_rate, info.streams_in_chunk
                stream = AudioStream(
                    next(plan.chunks),
                    synthesize,
                    rate,
                    streaming=streaming,
                    in_parts=in_parts,
                    voice_loudness=plan.cast.loudness,
                    held_back=held_back(output.format, rate, output.rate),
                )
                with closing(stream), services.encoders.open(output) as encoding:
                    async with aclosing(stream.pieces(planned(plan.chunks, plan_later))) as pieces:
                        async for piece in pieces:
                            if not output.streamed:  # a model that chooses its own lengths may pass the plan's
                                reserve(output.size(piece.start + len(piece.samples) / rate))
                            await sender.send_piece(encoding, piece)
                            del piece  # megabytes, and the next may be many seconds away
                    await sender.finish(encoding)


class _Plan(NamedTuple):
    chunks: Iterator[Chunk]
    cast: Cast
    dropped: list[str]  # letters
    whole_bytes: int  # of a reply that is not streamed, as planned


def _plan(
    asked: SpeechRequest,
    inline: Speaker | None,
    info: ModelInfo,
    output: Output,
    load: Callable[[str], Speaker],
    planner: Planner,
) -> _Plan:
    """The voices and the chunks, in one trip to a thread. Each voice is read from the store once, and now."""
    text, given = asked.input, Options(**asked.given())
    cast = Cast(inline or load(voice_name(asked.voice)), load, given, info)
    own, speakers = cast.own, cast.speakers

    def work() -> _Plan:
        between = planner.between
        reading = info.for_request(asked.lexicon, text, between)
        chunks = plan_chunks(
            text, own.pace, own.options, reading, streaming=asked.streaming, between=between, speakers=speakers
        )
        plan = _Plan(chunks, cast, reading.normaliser.dropped(text, own.options.language, between), 0)
        if output.streamed:
            return plan
        whole = list(chunks)  # only its plan tells its length, as numbers grow when spelt out
        seconds = sum(each.total_seconds for each in whole)
        unmeasured = 0 if own.options.loudness is None else round(4 * info.sample_rate * seconds)  # samples that wait
        return plan._replace(chunks=iter(whole), whole_bytes=output.size(seconds) + unmeasured)

    return planner.run(work)


def _inline_clip(asked: SpeechRequest, info: ModelInfo, owner: str, services: Services) -> Speaker:
    """As the store gives a voice, with no default options."""
    audio, transcript = asked.inline_clip(info)
    key = f"{owner} {hashlib.sha256(audio).hexdigest()} {transcript}"
    read = partial(read_upload, audio, transcript, info.sample_rate)
    return Speaker(*services.inline_clips.get(key, info, read), Options())


def _lane(asked: SpeechRequest) -> Lane:
    """Only the start of a stream's text is planned at first. A whole or timed one is all planned."""
    most = 300 if "duration" in asked.given() else OPENAI_MAX_CHARACTERS if asked.stream is False else LONG_TEXT
    return "short" if len(asked.input) <= most else "long"
