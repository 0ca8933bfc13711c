"""run.sh and the set-up script. The package tests run the real demo; here the commands only note their calls."""

import shutil
import sys

import pytest

from tests.support.programs import ROOT, program, run, write_script

SERVE = "f5serve serve"


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "my checkout"
    for name in ("run.sh", "pyproject.toml", "scripts/setup_env.sh", "tests/upstream-requirements.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture
def stages(checkout, tmp_path, clean_env):
    """Runs run.sh, and gives the commands that it called. One with the argument `failing` fails."""
    calls = tmp_path / "calls"
    calls.touch()

    def run_stages(*arguments, failing="nothing", status=0):
        body = f"""
echo "${{0##*/}} $* [$F5SERVE_MODEL]" >> {calls}
case " $* " in *[\\ /]{failing}\\ *) exit 3 ;; esac
if [ "$1" = serve ]; then
    trap 'echo stopped >> {calls}; exit' TERM
    echo Ready
    while [ {arguments[1]} != 4 ]; do sleep 0.05; done
fi"""
        for name in ("f5serve", "python3"):
            write_script(tmp_path / "bin" / name, body)
        variables = {"PATH": f"{tmp_path}/bin:{clean_env['PATH']}", "F5SERVE_NO_VENV": "1"}
        run("bash", checkout / "run.sh", *arguments, env=clean_env | variables, status=status)
        return calls.read_text().replace(f"{checkout}/", "").splitlines()

    return run_stages


def starts(calls):
    return [" ".join(call.split()[:3]).partition(" [")[0] for call in calls]


def test_shellcheck_accepts_every_script():
    run(program("shellcheck"), ROOT / "run.sh", ROOT / ".ci/run", *ROOT.glob("scripts/*.sh"))


def test_the_stages_run_in_upstreams_order_and_the_server_makes_way_for_the_benchmarks(stages):
    calls = stages("0", "8", "F5TTS_Small")
    assert starts(calls) == [
        *(f"python3 scripts/prepare.py {stage}" for stage in ("download", "engine", "vocoder")),
        "f5serve build build/F5TTS_Small/model_repo",
        SERVE,
        "python3 client_grpc.py --server-port",
        "python3 client_http.py --server-url",
        "stopped",
        *["f5serve bench engine"] * 2,
    ]
    assert all(call.endswith("[F5TTS_Small]") for call in calls if call != "stopped")


def test_stage_4_alone_serves_upstreams_default_model(stages):
    assert stages("4", "4") == [f"{SERVE} [F5TTS_v1_Base]"]


@pytest.mark.parametrize(
    ("failing", "status", "last"),
    [
        ("download", 3, ["python3 scripts/prepare.py download"]),
        ("serve", 1, [SERVE]),
        ("client_grpc.py", 3, ["python3 client_grpc.py --server-port", "stopped"]),
        ("--no-upstream", 3, ["stopped", "f5serve bench engine"]),
    ],
)
def test_the_first_failure_stops_the_run_and_the_server(stages, failing, status, last):
    assert starts(stages("0", "8", failing=failing, status=status))[-len(last) :] == last


@pytest.mark.parametrize("arguments", [(), ("3",), ("5", "2"), ("0", "9"), ("demo", "now"), ("0", "1", "a", "b")])
def test_wrong_arguments_show_the_usage_and_install_nothing(checkout, arguments):
    assert run(checkout / "run.sh", *arguments, status=2).stderr.startswith("Usage:")
    assert not (checkout / ".venv").exists()


def test_an_unsuitable_python_is_refused_with_what_to_install(checkout, clean_env):
    error = run(checkout / "run.sh", "demo", env=clean_env | {"PYTHON": "false"}, status=1).stderr
    assert "needs Python 3.10 to 3.12" in error
    assert "apt install" in error


def test_set_up_installs_once_and_again_when_the_requirements_change(checkout, clean_env):
    installs = checkout / "installs"
    write_script(checkout / ".venv/bin/python", f'[ "$2" != pip ] || echo "$*" >> "{installs}"')
    write_script(checkout / ".venv/bin/pip", "")

    def set_up(extra):
        installs.write_text("")
        run("bash", checkout / "scripts/setup_env.sh", extra, env=clean_env | {"PYTHON": sys.executable})
        return installs.read_text()

    assert ".[server,server]" in set_up("server")
    assert set_up("server") == ""
    assert "upstream-requirements.txt" in set_up("dev")
    assert set_up("bench") == ""  # dev holds it
    with (checkout / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    assert ".[server,bench]" in set_up("bench")
