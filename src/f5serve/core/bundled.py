"""Find the folders that sit at the top of a checkout and inside the package once it is installed."""

from pathlib import Path
from typing import Literal


def bundled(name: Literal["model_repo", "patch"]) -> Path:
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parents[1] / name
