"""Ctrl-C and SIGTERM end `say` wherever they land, and leave no half-written file."""

import signal
import sys
import textwrap
from subprocess import PIPE

import pytest

from tests.support.programs import run, started
from tests.support.scripted_triton import PATIENCE, hang, scripted_triton

pytestmark = pytest.mark.slow


def in_a_stoppable_block(body, status, before=""):
    program = f"""
import signal, threading
from f5serve.cli import stopping
stopping.TIDY_SECONDS = 10_000
{before}
with stopping.stoppable() as check:
{textwrap.indent(textwrap.dedent(body), "    ")}
"""
    return run(sys.executable, "-uc", program, status=status).stdout.split()


def test_a_signal_that_lands_where_exceptions_are_lost_stops_at_the_next_check():
    body = """
    class Finalised:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)
            print("undisturbed")
    Finalised()
    try:
        check()
        print("ignored")
    finally:
        print("tidied")
    """
    assert in_a_stoppable_block(body, 143) == ["undisturbed", "tidied"]


def test_a_command_that_is_stuck_ends_all_the_same():
    body = "signal.raise_signal(signal.SIGTERM); threading.Event().wait()"
    assert in_a_stoppable_block(body, 143, before="stopping.TIDY_SECONDS = 1") == []


def test_a_second_signal_ends_it_at_once():
    body = "for word in ('first', 'second'): signal.raise_signal(signal.SIGTERM); print(word)"
    assert in_a_stoppable_block(body, 143) == ["first"]


def test_a_signal_that_was_ignored_stays_so():
    body = "signal.raise_signal(signal.SIGINT); check(); print('on')"
    assert in_a_stoppable_block(body, 0, before="signal.signal(signal.SIGINT, signal.SIG_IGN)") == ["on"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("words", ["", "--stream", "--subtitles srt --chunk-store ../store"])
def test_say_stops_while_the_server_is_silent_and_keeps_the_old_file(tmp_path, number, words):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / "speech.wav").write_bytes(b"old")
    with scripted_triton(hang, fingerprint="a", device="cpu") as triton:
        command = [sys.executable, "-m", "f5serve", "say", "Hello.", "--server", triton.address, *words.split()]
        with started(command, cwd=folder, stderr=PIPE, text=True) as say:
            triton.wait_for_calls(1)
            say.send_signal(number)
            assert "Traceback" not in say.communicate(timeout=PATIENCE)[1]
        assert say.returncode == 128 + number
        assert triton.calls[0].ended.wait(PATIENCE)
        assert triton.cancellations or words == "--stream"
    assert [path.read_bytes() for path in folder.iterdir()] == [b"old"]
