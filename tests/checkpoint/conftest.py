import shutil
from pathlib import Path

import pytest


@pytest.fixture
def folder(micro_model, tmp_path):
    """A copy of the micro model, to damage or rearrange."""
    return Path(shutil.copytree(micro_model.model, tmp_path / "tuned"))
