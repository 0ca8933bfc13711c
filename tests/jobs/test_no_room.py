import pytest

from f5serve import InputError
from f5serve.jobs.subtitles import Cue, subtitle_writer
from tests.support.disk import room_for
from tests.support.texts import passage


def sizes(folder):
    return {path.relative_to(folder): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("room", [0, 1, 5_000, 9_000, 20_000])
def test_a_job_leaves_only_whole_files_and_goes_on_once_there_is_room(studio, room):
    with pytest.raises(InputError, match="the disk is full"), room_for(room):
        studio.read(passage(40), subtitles="srt")
    left = sizes(studio.folder)
    assert not studio.read(passage(40), subtitles="srt").failures
    assert left.items() <= sizes(studio.folder).items()
    assert not any(path.stem == "book" for path in left)


@pytest.mark.parametrize("room", [0, 36])
def test_subtitles_are_whole_or_absent(tmp_path, room):
    path = tmp_path / "a.srt"
    with pytest.raises(InputError, match=r"a\.srt: the disk is full"), room_for(room), subtitle_writer(path) as write:
        write(Cue(0, 1, "Words"))
    assert list(tmp_path.iterdir()) == []
