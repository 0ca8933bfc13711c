import subprocess
import sys

import psutil
import pytest

from f5serve.core.process import Child, ending
from tests.support.servers import wait_for

WITH_A_GRANDCHILD = ["/bin/sh", "-c", "sleep 300 & echo $!; wait"]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_child_and_its_descendants_end_with_the_block():
    with Child(WITH_A_GRANDCHILD, stdout=subprocess.PIPE) as child:
        grandchild = int(child.stdout.readline())
        assert not has_ended(grandchild)
    wait_for(lambda: has_ended(grandchild), "the grandchild's end", 30)


def test_they_end_when_their_parent_is_killed():
    program = f"from f5serve.core.process import Child; Child({WITH_A_GRANDCHILD}).wait()"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        grandchild = int(parent.stdout.readline())
        wait_for(lambda: len(psutil.Process(parent.pid).children()) == 2, "the child and its watcher", 30)
        parent.kill()
    wait_for(lambda: has_ended(grandchild), "the grandchild's end", 30)


@pytest.mark.parametrize(("status", "words"), [(3, "exited with status 3"), (-11, "SIGSEGV"), (-9, "out of memory")])
def test_an_exit_status_is_put_in_words(status, words):
    assert words in ending(status)
