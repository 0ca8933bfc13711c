"""How much text each chunk of a request may hold."""

from collections.abc import Callable
from dataclasses import replace

from f5serve.streaming.model_info import ModelInfo
from f5serve.text.pace import Pace
from f5serve.text.splitting import Budget

MIN_ROOM_SECONDS = 10.0  # for speech, however much of the model's window the reference takes
FIRST_CHUNK_SECONDS = (0.85, 2.0)  # players hold back the start of a stream until they have about 0.8 s
SHORT_TEXT_SECONDS = 5.0  # a live text no longer than this is one chunk. Two would take nearly half as much work again
GROWTH = 6.0  # a live chunk's length, over that of all the audio before it
SENTENCE_SECONDS = 2.5  # where chunks are sentences, a shorter one shares its chunk with the next
FIRST_SENTENCE_SECONDS = 10.0  # where a model streams inside a chunk, a longer first sentence is cut

# From the model, the reference's pace, the speed, and the seconds of audio that come before the chunk.
Budgeting = Callable[[ModelInfo, Pace, float, float], Budget]


def fewest_chunks(info: ModelInfo, pace: Pace, speed: float, before: float) -> Budget:
    """Every chunk pays for the reference again, so fill each one."""
    wanted = max(info.window_seconds - pace.seconds, MIN_ROOM_SECONDS)
    possible = max(info.max_frames / info.frame_rate - pace.seconds, 0.0)
    most = pace.size_for(min(wanted, possible) * info.model_speed(speed))
    return Budget(least=0, enough=most, aim=most, most=most, measure=pace.size)


def growing_chunks(info: ModelInfo, pace: Pace, speed: float, before: float) -> Budget:
    """A short chunk to start with, and then each as long as can be made while those before it play."""
    most = fewest_chunks(info, pace, speed, before).most
    shortest, longest = FIRST_CHUNK_SECONDS
    least = min(most, pace.size_for(shortest * speed))
    # Slow speech has hardly a word in the first chunk's time, and it starts no sooner for being cut finer.
    aim = min(most, pace.size_for(max(longest * max(speed, 1.0), GROWTH * before * speed)))
    return Budget(least=least, enough=aim if before else least, aim=aim, most=most, measure=pace.size)


def live_chunks(info: ModelInfo, pace: Pace, speed: float, before: float) -> Budget:
    """Whole sentences sound better, and where chunks come in parts, a longer one starts no later."""
    growing = growing_chunks(info, pace, speed, before)
    if not info.streams_in_chunk or speed != 1:  # at another speed, the audio is stretched whole
        return growing
    sentences = replace(sentence_chunks(info, pace, speed, before), least=growing.least)
    return sentences if before else sentences.aiming_within(pace.size_for(FIRST_SENTENCE_SECONDS))


def opening_of(text: str, info: ModelInfo, pace: Pace, speed: float) -> Budget:
    """The first of `live_chunks`, where the whole text is known."""
    live, short = live_chunks(info, pace, speed, 0.0), pace.size_for(SHORT_TEXT_SECONDS)
    if info.streams_in_chunk or len(text) > short or pace.size(text) > short:
        return live
    aim = min(live.most, max(live.aim, short))
    return replace(live, enough=aim, aim=aim)


def sentence_chunks(info: ModelInfo, pace: Pace, speed: float, before: float) -> Budget:
    """A sentence a chunk, so that an edit moves no boundary beyond its neighbours."""
    most = fewest_chunks(info, pace, speed, before).most
    return Budget(least=0, enough=pace.size_for(SENTENCE_SECONDS), aim=most, most=most, measure=pace.size)
