import errno
import os
import stat
import subprocess
import sys

import pytest

from f5serve import InputError
from f5serve.core.writing import check_replaceable, remove_leftovers, replacing, write_file
from tests.support.disk import room_for


@pytest.mark.parametrize("room", [0, 1, 8_192, 19_999])
def test_a_disk_that_fills_leaves_the_old_file_and_is_named(tmp_path, room):
    path = tmp_path / "report.json"
    write_file(path, "old")
    with pytest.raises(InputError, match=r"report\.json: the disk is full"), room_for(room):
        write_file(path, "x" * 20_000)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_file_system_may_find_itself_full_only_when_it_is_synced(tmp_path, monkeypatch, code):
    def sync(_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    with pytest.raises(InputError, match=f"the disk is full.*{os.strerror(code)}"):
        write_file(tmp_path / "a.srt", "words")
    assert list(tmp_path.iterdir()) == []


def test_the_file_is_synced_before_it_takes_its_name_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a.srt", []
    monkeypatch.setattr(os, "fsync", lambda number: synced.append((os.fstat(number).st_ino, path.exists())))
    write_file(path, "words")
    assert synced == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_folder_that_cannot_be_synced_is_no_fault_but_a_failing_disk_is(tmp_path, monkeypatch):
    def sync(number):
        if stat.S_ISDIR(os.fstat(number).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", sync)
    code = errno.EINVAL
    write_file(tmp_path / "a.srt", "words")
    assert (tmp_path / "a.srt").read_text() == "words"
    code = errno.EIO
    with pytest.raises(InputError, match=os.strerror(code)):
        write_file(tmp_path / "a.srt", "words")


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("file")
    write_file(tmp_path / "link", "größe")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").read_text("utf-8") == "größe"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    check_replaceable(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, b"words")
        assert reader.read() == b"words"
    assert pipe.is_fifo()


def test_only_a_killed_writers_leftovers_of_that_file_are_removed(tmp_path):
    ours, other = tmp_path / "book.mp3", tmp_path / "other.mp3"
    program = "import os, sys, f5serve.core.writing as w; s = w.ExitStack()\n"
    program += "[s.enter_context(w.replacing(w.Path(each))) for each in sys.argv[1:]]; os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", program, ours, other], check=False)
    assert len(list(tmp_path.iterdir())) == 2
    with replacing(ours) as living:
        remove_leftovers(ours, tmp_path / "no" / "folder.mp3")
        living.write(b"whole")
    assert ours.read_bytes() == b"whole" and len(list(tmp_path.glob(".*.part"))) == 1
    remove_leftovers(other)
    assert list(tmp_path.iterdir()) == [ours]
