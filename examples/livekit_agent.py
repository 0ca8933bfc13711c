"""LiveKit speaks through f5serve, and prints what its history kept. Needs `pip install livekit-plugins-cartesia`."""

import asyncio
import sys
import time
from contextlib import closing

from livekit import rtc
from livekit.agents import Agent, AgentSession, utils
from livekit.agents.tts import TTSError
from livekit.agents.voice import TranscriptSynchronizer, io
from livekit.plugins import cartesia
from stand_ins import RATE, Caller, flags, tokens


class Line(io.AudioOutput):
    """Stands in for a room's audio output."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(label="line", capabilities=io.AudioOutputCapabilities(pause=False), sample_rate=RATE)
        self.caller = caller
        self.unplayed: asyncio.Queue[bytes] = asyncio.Queue()
        self.playing: asyncio.Task[None] | None = None

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        await super().capture_frame(frame)
        if not self.playing or self.playing.done():
            self.unplayed, self.playing = asyncio.Queue(), asyncio.create_task(self.play())
        self.unplayed.put_nowait(bytes(frame.data))

    def flush(self) -> None:
        super().flush()
        self.unplayed.put_nowait(b"")

    def clear_buffer(self) -> None:
        if self.playing:
            self.playing.cancel()

    async def play(self) -> None:
        start, interrupted = self.caller.seconds_heard, True
        self.on_playback_started(created_at=time.time())
        try:
            while pcm := await self.unplayed.get():
                await self.caller.hear(pcm)
            interrupted = False
        finally:
            self.on_playback_finished(playback_position=self.caller.seconds_heard - start, interrupted=interrupted)


async def converse(tts: cartesia.TTS, caller: Caller, replies: list[str]) -> None:
    no_microphone = {"turn_detection": "manual", "interruption": {"resume_false_interruption": False}}
    session = AgentSession(tts=tts, use_tts_aligned_transcript=True, vad=None, turn_handling=no_microphone)
    errors: list[TTSError] = []
    tts.on("error", errors.append)
    synchronizer = TranscriptSynchronizer(next_in_chain_audio=Line(caller), next_in_chain_text=None)  # a room has one
    session.output.audio, session.output.transcription = synchronizer.audio_output, synchronizer.text_output
    async with utils.http_context.open(), session:
        await session.start(Agent(instructions=""))
        for reply in replies:
            if await caller.interrupts(session.say(tokens(reply))):
                await session.interrupt()
    await synchronizer.aclose()
    if errors and not errors[-1].recoverable:
        sys.exit(str(errors[-1].error))
    for message in session.history.messages():
        print("History:", message.text_content)


if __name__ == "__main__":
    args = flags(__doc__).parse_args()
    tts = cartesia.TTS(base_url=f"http://{args.server}", api_key=args.key, voice=args.voice, sample_rate=RATE)
    with closing(Caller(args.output, args.interrupt_after)) as caller:
        asyncio.run(converse(tts, caller, args.replies))
