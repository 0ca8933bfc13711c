"""Speaks through /tts/bytes. Like the samples, whose flags it has, it runs in the frameworks' Python."""

import asyncio
from contextlib import closing

from stand_ins import RATE, Caller, flags


async def pipecat(args, caller):
    from pipecat.services.cartesia.tts import CartesiaHttpTTSService
    from pipecat_agent import converse

    settings = CartesiaHttpTTSService.Settings(voice=args.voice)
    tts = CartesiaHttpTTSService(base_url=f"http://{args.server}", api_key=args.key, settings=settings)
    await converse(tts, caller, args.replies)


async def livekit(args, caller):
    from livekit.agents import utils
    from livekit.plugins import cartesia

    tts = cartesia.TTS(base_url=f"http://{args.server}", api_key=args.key, voice=args.voice, sample_rate=RATE)
    async with utils.http_context.open():
        for reply in args.replies:
            await caller.hear(bytes((await tts.synthesize(reply).collect()).data))


if __name__ == "__main__":
    parser = flags(__doc__)
    parser.add_argument("--framework", choices=["pipecat", "livekit"], required=True)
    args = parser.parse_args()
    with closing(Caller(args.output, args.interrupt_after)) as caller:
        asyncio.run({"pipecat": pipecat, "livekit": livekit}[args.framework](args, caller))
