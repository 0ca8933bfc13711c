"""Pipecat speaks through f5serve, and prints what its history kept. Needs `pip install pipecat-ai`."""

import asyncio
import sys
from contextlib import closing

from loguru import logger
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner
from stand_ins import RATE, Caller, flags, tokens


class Line(BaseOutputTransport):
    """Stands in for a call's transport."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.caller = caller

    async def start(self, frame: frames.StartFrame) -> None:
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame: frames.OutputAudioRawFrame) -> bool:
        await self.caller.hear(frame.audio)
        return True


async def converse(tts: TTSService, caller: Caller, replies: list[str]) -> None:
    history, turn_over, errors = LLMContext(), asyncio.Event(), list[str]()
    assistant = LLMAssistantAggregator(history)
    assistant.add_event_handler("on_assistant_turn_stopped", lambda *_: turn_over.set())
    worker = PipelineWorker(Pipeline([tts, Line(caller), assistant]), params=PipelineParams(audio_out_sample_rate=RATE))

    async def say(reply: str) -> None:
        await worker.queue_frame(frames.LLMFullResponseStartFrame())
        await worker.queue_frames(frames.LLMTextFrame(token) async for token in tokens(reply))
        await worker.queue_frame(frames.LLMFullResponseEndFrame())
        await turn_over.wait()

    async def take_turns() -> None:
        for reply in replies:
            turn_over.clear()
            if await caller.interrupts(say(reply)):
                await worker.queue_frame(frames.InterruptionFrame())
                await turn_over.wait()
        await worker.stop_when_done()

    @worker.event_handler("on_pipeline_error")
    async def give_up(_: object, frame: frames.ErrorFrame) -> None:
        errors.append(frame.error)
        await worker.cancel()

    runner, turns = WorkerRunner(), asyncio.create_task(take_turns())
    await runner.add_workers(worker)
    await runner.run()
    turns.cancel()
    if errors:
        sys.exit(errors[0])
    for message in history.get_messages():
        print("History:", message["content"])


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("--mode", choices=["sentence", "token"], default="sentence", help="what Pipecat sends at once")
    args = parser.parse_args()
    logger.configure(handlers=[{"sink": sys.stderr, "level": "WARNING"}])
    tts = CartesiaTTSService(
        url=f"ws://{args.server}/tts/websocket",
        api_key=args.key,
        settings=CartesiaTTSService.Settings(voice=args.voice),
        text_aggregation_mode=TextAggregationMode(args.mode),
    )
    with closing(Caller(args.output, args.interrupt_after)) as caller:
        asyncio.run(converse(tts, caller, args.replies))
