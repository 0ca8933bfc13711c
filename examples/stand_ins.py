"""What both samples use in place of a language model and a telephone."""

import argparse
import asyncio
import time
import wave
from collections.abc import AsyncIterator, Awaitable

RATE = 8_000
PACKET_BYTES = 320  # 20 ms
JITTER_SECONDS = 0.2  # audio that is later than this leaves a gap
REPLY = "Thanks for waiting, Anna. Your total is $12.50, with delivery included. It should arrive on Monday."


def flags(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("replies", nargs="*", default=[REPLY], help="what the agent says, one for each turn")
    parser.add_argument("--server", default="localhost:8080", help="the gateway's HOST:PORT")
    parser.add_argument("--key", default="unused", help="any text will do if the gateway has no keys")
    parser.add_argument("--voice", default="john", help="a stored voice's name or id")
    parser.add_argument("--interrupt-after", type=float, metavar="SECONDS", help="of the first reply's audio")
    parser.add_argument("--output", default="call.wav", help="where to record what the caller hears")
    return parser


async def tokens(reply: str) -> AsyncIterator[str]:
    """As a language model's do, they split words and numbers."""
    for start in range(0, len(reply), 4):
        yield reply[start : start + 4]
        await asyncio.sleep(0.02)


class Caller:
    """Listens in real time, into a WAV file that starts at the first sound."""

    def __init__(self, path: str, interrupt_after: float | None) -> None:
        self.seconds_heard = 0.0
        self._interrupt_after = interrupt_after
        self._heard_enough = asyncio.Event()
        self._busy_until: float | None = None
        self._wav = wave.Wave_write(path)
        self._wav.setparams((1, 2, RATE, 0, "NONE", ""))

    def close(self) -> None:
        self._wav.close()

    async def hear(self, pcm: bytes) -> None:
        """Takes as long as the audio lasts."""
        self._busy_until = self._busy_until or time.monotonic()
        if (late := time.monotonic() - self._busy_until) > JITTER_SECONDS:
            self._wav.writeframes(bytes(2 * round(late * RATE)))
            self._busy_until += late
        for start in range(0, len(pcm), PACKET_BYTES):
            self._wav.writeframes(packet := pcm[start : start + PACKET_BYTES])
            self.seconds_heard += len(packet) / 2 / RATE
            self._busy_until += len(packet) / 2 / RATE
            await asyncio.sleep(self._busy_until - time.monotonic())
            if self._interrupt_after is not None and self.seconds_heard >= self._interrupt_after:
                self._heard_enough.set()

    async def interrupts(self, turn: Awaitable[object]) -> bool:
        """Waits for the end of the agent's turn, or for the moment to interrupt it, which only the first turn has."""
        speaking, enough = asyncio.ensure_future(turn), asyncio.create_task(self._heard_enough.wait())
        done, waiting = await asyncio.wait([speaking, enough], return_when=asyncio.FIRST_COMPLETED)
        for task in waiting:
            task.cancel()
        self._interrupt_after = None
        self._heard_enough.clear()
        return speaking not in done
