"""A file with our index against the one that FFmpeg writes frame by frame."""

import io
from pathlib import Path

import av
import numpy as np
import pytest

from f5serve.audio import mp4_index, muxing
from f5serve.audio.decode import ffmpeg_blocks
from f5serve.audio.tags import Tags

RATE = 48_000


def written(samples):
    file, seconds = io.BytesIO(), len(samples) / RATE
    tags = Tags("Title", chapters=[(0, "One"), (seconds / 2, "Two")])
    decode = muxing.mux(file, Path("book.m4b"), np.array_split(samples, 3), RATE, 288_000, tags, seconds)
    return file, decode


def contents(file):
    with av.open(io.BytesIO(file.getvalue())) as container:
        frames = [(each.pts, each.duration, each.pos, bytes(each)) for each in container.demux(audio=0)]
        return container.duration, container.streams.audio[0].frames, container.chapters(), container.metadata, frames


def samples_of(decode, file):
    return np.concatenate([block for block, _ in decode(io.BytesIO(file.getvalue()))])


@pytest.mark.parametrize(
    ("length", "bundle"),
    [(100, 4), (3 * 1_024, 4), (4 * 1_024, 4), (30_000, 1), pytest.param(80 * RATE, 256, marks=pytest.mark.slow)],
    ids=["two frames", "one full bundle", "a frame more", "no bundles", "several chunks"],
)
def test_a_reader_finds_the_same_frames_at_the_same_times(length, bundle, monkeypatch):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, length).astype(np.float32)
    monkeypatch.setattr(mp4_index, "BUNDLE", bundle)
    ours, decode = written(noise)
    monkeypatch.setattr(muxing, "Mp4Index", lambda stream: None)
    theirs, _ = written(noise)
    assert contents(ours) == contents(theirs)
    assert np.array_equal(samples_of(decode, ours)[:length], samples_of(ffmpeg_blocks, theirs)[:length])
