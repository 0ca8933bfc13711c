"""From a speech request's body to all that its response needs, on threads that no one key can take."""

import asyncio
import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request

from f5serve.audio.encode import FORMATS, output_rate
from f5serve.core.clip import Clip
from f5serve.core.limits import SAMPLE_RATE
from f5serve.gateway.encoder_worker import Output
from f5serve.gateway.lanes import Lane
from f5serve.gateway.models import Deployment, Model
from f5serve.gateway.services import Services
from f5serve.gateway.speech_request import SpeechRequest
from f5serve.gateway.turns import Planner
from f5serve.gateway.voices.intake import read_upload
from f5serve.gateway.voices.voice import Speaker, check_clip
from f5serve.streaming.chunker import Script, write_script

_OPENAI_MAX_CHARACTERS = 4_096
_SMALL_BODY_BYTES = 8 << 10  # parsed sooner than a thread could be woken


@dataclass(frozen=True)
class SpeechPlan:
    owner: str
    model: Model
    clip: Clip
    script: Script
    planner: Planner  # for its later lines
    whole_bytes: int  # that it will hold at once, if it is not streamed
    output: Output
    as_events: bool
    ignored: list[str]


async def plan_speech(request: Request, owner: str, services: Services) -> SpeechPlan:
    """Raises ClientDisconnect as soon as the client hangs up, and the planning stops at its next chunk."""
    body = bytearray()
    async for part in request.stream():  # `request.body` would keep it for as long as the speech lasts
        body += part
    planner = Planner(services.turns[owner])
    planning = asyncio.ensure_future(_plan(body, request, owner, services, planner))
    hang_up = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([planning, hang_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        if planning.cancel():
            planner.stop()
    if not planning.done():
        raise ClientDisconnect
    return planning.result()


async def _plan(body: bytearray, request: Request, owner: str, services: Services, planner: Planner) -> SpeechPlan:
    run, record = partial(services.lanes.run, owner), request.state.record
    parse = partial(SpeechRequest.parse, body)
    asked: SpeechRequest = parse() if len(body) <= _SMALL_BODY_BYTES else await run("clip", parse)
    body.clear()
    model = services.models.route(asked.model)
    record.model, record.characters = model.name, len(asked.input)
    format = asked.response_format or "mp3"
    as_events = asked.stream_format == "sse"
    streaming = as_events or asked.stream is not False
    streamed = as_events or (streaming and not _waits_for_all(asked, request))
    output = Output(format, output_rate(format, asked.sample_rate), streamed)
    inline = await run("clip", partial(_inline_speaker, asked, owner, services)) if asked.has_clip() else None

    def plan(deployment: Deployment) -> SpeechPlan:
        speaker, of_voice = (inline, {}) if inline else _stored_speaker(asked, owner, services)
        options = deployment.defaults.fill(asked.options(of_voice))
        script = planner.run(
            partial(
                write_script,
                asked.input,
                speaker.pace,
                options,
                deployment.reading,
                streaming=streaming,
                between=planner.between,
            )
        )
        size = 0
        if not streamed:  # only its plan tells how long it is, since numbers grow when they are spelt out
            lines = planner.run(lambda: list(script.lines))
            size = round(sum(line.seconds + line.pause for line in lines) * FORMATS[format].bytes_a_second(output.rate))
            script = replace(script, lines=iter(lines))
        return SpeechPlan(owner, model, speaker.clip, script, planner, size, output, as_events, asked.ignored())

    planned: SpeechPlan = await run(_lane(asked), partial(plan, await model.deployment()))
    return planned


def _lane(asked: SpeechRequest) -> Lane:
    """Only the start of a stream's text is planned at first. A whole or timed one is all planned."""
    most = 300 if asked.duration is not None else _OPENAI_MAX_CHARACTERS if asked.stream is False else 20_000
    return "short" if len(asked.input) <= most else "long"


def _waits_for_all(asked: SpeechRequest, request: Request) -> bool:
    """OpenAI's Python SDK shows in its headers when it will read the whole body before it returns.

    Its caller then loses no time by getting a file with true sizes, which every reader accepts. A longer text
    than OpenAI allows is streamed all the same, since the SDK's timeout would run out in the silence.
    """
    headers = request.headers
    is_waiting = headers.get("x-stainless-lang") == "python" and headers.get("x-stainless-raw-response") != "stream"
    return is_waiting and asked.stream is None and len(asked.input) <= _OPENAI_MAX_CHARACTERS


def _inline_speaker(asked: SpeechRequest, owner: str, services: Services) -> Speaker:
    audio, transcript = asked.inline_clip()
    key = f"{owner} {hashlib.sha256(audio).hexdigest()} {transcript}"
    return services.inline_clips.get(key, lambda: check_clip(read_upload(audio), SAMPLE_RATE, transcript))


def _stored_speaker(asked: SpeechRequest, owner: str, services: Services) -> tuple[Speaker, dict[str, Any]]:
    """The clip to imitate, and its default options."""
    voice, speaker = services.store.load(owner, asked.voice_name())
    return speaker, voice.options
