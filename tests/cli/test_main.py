import subprocess
import sys
from typing import Annotated

import pytest
import typer
from typer.testing import CliRunner

from f5serve import __version__
from f5serve.cli.flags import flag, with_deployment, with_options, with_settings
from f5serve.cli.main import COMMANDS, app, load_command
from f5serve.core.options import Options
from f5serve.core.settings import Settings


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


def leaves(command, words):
    if not hasattr(command, "commands"):
        return [(words, command)]
    return [leaf for name, below in command.commands.items() for leaf in leaves(below, [*words, name])]


@pytest.mark.slow
def test_help_loads_no_slow_library():
    result = python(f"""
import sys
from f5serve.cli.main import app
app(["--help"], standalone_mode=False)
assert not {{"numpy", "rich"}} & set(sys.modules)
for name in {sorted(COMMANDS, key=lambda name: name not in ("say", "doctor"))}:
    app([name, "--help"], standalone_mode=False)
    slow = {{"torch", "transformers", "fastapi", "matplotlib", "datasets", "av", "wetext"}} & set(sys.modules)
    assert not slow, (name, slow)
    assert name not in ("say", "doctor") or "numpy" not in sys.modules
""")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("Usage:") == 1 + len(COMMANDS)


def test_help_groups_the_shared_flags():
    shown = CliRunner().invoke(app, ["say", "-h"]).stdout
    places = [shown.index(mark) for mark in ("\nOptions:", "--output", "\nModel:", "--variant", "\nSpeech:", "--sway")]
    assert places == sorted(places)


def test_help_gives_a_flags_range_or_choices_and_leaves_a_default_to_the_model():
    shown = " ".join(CliRunner().invoke(app, ["say", "-h"]).stdout.split())
    assert "From 1 to 128. [env var: F5SERVE_STEPS; default: (the model's)]" in shown
    assert "One of live, bulk. [env var: F5SERVE_PRIORITY; default: live]" in shown


@pytest.mark.slow
def test_the_module_runs_as_the_command():
    result = subprocess.run([sys.executable, "-m", "f5serve", "--version"], capture_output=True, text=True, timeout=60)
    assert result.stdout == f"f5serve {__version__}\n"


def test_an_unknown_command_is_a_usage_error():
    result = CliRunner().invoke(app, ["speak"])
    assert result.exit_code == 2
    assert "No such command 'speak'" in result.stderr


@pytest.mark.slow
def test_without_torch_speaking_names_the_extra_to_install(tmp_path):
    result = python(f"""
import sys
sys.modules["torch"] = None
import f5serve
try:
    f5serve.Synthesizer
except Exception as error:
    print(error)
from f5serve.cli.main import app
app(["say", "Hi.", "--model", "demo", "-o", {str(tmp_path / "out.wav")!r}])
""")
    assert result.returncode == 1
    assert "needs the 'server' extra" in result.stdout
    assert result.stderr.startswith("Error: Speaking without --server needs the 'server' extra")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_has_help_and_a_variable(name):
    for words, command in leaves(load_command(name), [name]):
        flags = [each for each in command.params if each.param_type_name == "option"]
        assert [each.name for each in flags if not (each.help and str(each.envvar).startswith("F5SERVE_"))] == [], words


@pytest.fixture
def received():
    """Runs a command that takes the shared flags, and gives what it was called with."""
    calls, probe = [], typer.Typer()

    @probe.command()
    @with_options
    @with_settings
    def command(settings: Settings, options: Options, own_flag: Annotated[int, flag("own_flag", "Help.")] = 0):
        calls.append((settings, options, own_flag))

    def run(*words, **variables):
        CliRunner().invoke(probe, words, env=variables, catch_exceptions=False)
        return calls.pop()

    return run


def test_the_shared_flags_default_to_the_records_own_values(received):
    assert received() == (Settings(), Options(), 0)


def test_a_flag_beats_its_variable_and_an_empty_variable_is_unset(received):
    variables = {"F5SERVE_STEPS": "7", "F5SERVE_MAX_QUEUE": "9", "F5SERVE_OWN_FLAG": "1", "F5SERVE_VARIANT": ""}
    got = received("--steps", "5", "--sway", "-0.5", "--language", "en", **variables)
    assert got == (Settings(max_queue=9, language="en"), Options(steps=5, sway=-0.5, language="en"), 1)


def test_a_deployment_holds_only_the_defaults_that_were_given():
    calls, probe = [], typer.Typer()

    @probe.command()
    @with_deployment
    def command(settings: Settings):
        calls.append(settings)

    CliRunner().invoke(probe, ["--steps", "16"], env={"F5SERVE_SWAY": "0", "F5SERVE_SPEED": ""}, catch_exceptions=False)
    assert calls == [Settings(defaults=Options(steps=16, sway=0))]
