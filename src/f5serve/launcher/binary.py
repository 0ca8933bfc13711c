"""Find a `tritonserver`, and give it an environment in which its Python backend is this Python."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from f5serve.core.errors import SetupError

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_STUB = "triton_python_backend_stub"
_WHEELS_RELEASE = (2, 51)  # of the nvidia-pytriton that we pin, which does not say


@dataclass(frozen=True)
class Triton:
    path: Path

    @property
    def from_wheel(self) -> bool:
        return self._stubs.is_dir()

    @property
    def release(self) -> tuple[int, int] | None:
        """None where it is not known without starting it."""
        if self.from_wheel:
            return _WHEELS_RELEASE
        with suppress(OSError):
            if found := re.match(rb"(\d+)\.(\d+)", (self.path.parent.parent / "TRITON_VERSION").read_bytes()):
                return int(found[1]), int(found[2])
        return None

    @property
    def runs_plans(self) -> bool:
        """Whether it has the tensorrt backend."""
        return (self._backends / "tensorrt").is_dir()

    def command(self, folder: Path) -> tuple[list[str], dict[str, str]]:
        """How its command line starts, and the variables that it needs. It may keep links in `folder`."""
        search_path = [str(Path(entry).absolute()) for entry in sys.path]
        variables = {
            "PYTHONPATH": os.pathsep.join(search_path),
            "PATH": _prepend(Path(sys.executable).parent, "PATH"),  # where the models find sys.executable
        }
        if self.from_wheel:
            variables["PATH"] = _prepend(_mirror_environment(folder / "python", search_path), "PATH")
            variables["PYTHONHOME"] = sys.base_prefix
            variables["LD_LIBRARY_PATH"] = _prepend(_link_libpython(folder / "lib"), "LD_LIBRARY_PATH")
            backends = self._link_backend(folder / "backends", variables)
            return [str(self.path), f"--backend-directory={backends}"], variables
        found = [f"--backend-directory={self._backends}"] if self._backends.is_dir() else []
        return [str(self.path), *found], variables

    @property
    def _backends(self) -> Path:
        return self.path.parent.parent / "backends"

    @property
    def _stubs(self) -> Path:
        return self.path.parent.parent / "python_backend_stubs"

    def _link_backend(self, backends: Path, variables: dict[str, str]) -> Path:
        """The wheel has a stub for each Python, and expects the right one to be put beside the backend."""
        stub = self._stubs / _PYTHON / _STUB
        (backends / "python").mkdir(parents=True)
        for file in [stub, *(self._backends / "python").glob("*.*")]:
            (backends / "python" / file.name).symlink_to(file)
        trial = subprocess.run([stub], env=os.environ | variables, capture_output=True, text=True, check=False)
        if trial.returncode != 1:  # which is how it complains of having no arguments
            raise SetupError(
                f"Triton's Python backend cannot start: {trial.stderr.strip()}. It needs glibc 2.35 and a Python "
                f"with a shared library; on Debian or Ubuntu, install libpython{_PYTHON}"
            )
        return backends


def find_triton() -> Triton:
    """The one on PATH, else the one in NVIDIA's nvidia-pytriton wheel."""
    if sys.platform != "linux":
        raise SetupError("Triton runs only on Linux. `f5serve say` and the clients work here without it")
    wheel = find_spec("pytriton")
    in_wheel = wheel and wheel.origin and Path(wheel.origin).parent / "tritonserver/bin/tritonserver"
    path = shutil.which("tritonserver") or in_wheel
    if not (path and Path(path).is_file()):
        raise SetupError(
            "There is no tritonserver on PATH, and nvidia-pytriton is not installed. "
            "With Python 3.12 or older, run this in the f5serve checkout: pip install -e '.[server]'"
        )
    triton = Triton(Path(path).resolve())
    if triton.from_wheel and not np.__version__.startswith("1."):
        raise SetupError(
            f"The Triton in nvidia-pytriton needs numpy 1, not {np.__version__}. "
            "With Python 3.12 or older, run: pip install 'numpy<2'"
        )
    return triton


def _mirror_environment(folder: Path, search_path: list[str]) -> Path:
    """The programs' folder of a virtual environment that finds what this process finds.

    From Python 3.11 the wheel's stub ignores PYTHONPATH, and takes the environment of the first python3 on PATH.
    """
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib*/python*/site-packages"))
    (packages / "f5serve.pth").write_text("\n".join(search_path))
    return folder / "bin"


def _link_libpython(folder: Path) -> Path:
    """A folder with libpython alone: its own may hold CUDA libraries that would hide PyTorch's."""
    folder.mkdir()
    name = f"libpython{_PYTHON}.so.1.0"
    for place in (sysconfig.get_config_var("LIBDIR"), f"{sys.base_prefix}/lib"):
        if place and Path(place, name).is_file():
            (folder / name).symlink_to(Path(place, name))
            break
    return folder


def _prepend(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
