import os

import pytest

from f5serve.cli.main import load_command
from f5serve.engine.child import TIME_LIMIT_VARIABLE
from f5serve.engine.registry import KERNELS_VARIABLE
from f5serve.launcher import local_vocoder


@pytest.fixture(scope="session")
def variables_of():
    """The F5SERVE_* variables that a command reads."""

    def variables(command):
        flagless = {TIME_LIMIT_VARIABLE, KERNELS_VARIABLE, local_vocoder.VARIABLE} if command == "serve" else set()
        return {each.envvar for each in load_command(command).params if each.envvar} | flagless

    return variables


@pytest.fixture
def clean_env():
    """This process's variables, without those that would change what a test sets up."""
    dropped = ("F5SERVE_", "PYTHONPATH", "MODEL", "COMPOSE_")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
