import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from f5serve.families.glm.family import GlmTts
from tests.families.glm.cases import write_compared_model
from tests.support.comparison import clip


@pytest.fixture(scope="session")
def compared(tmp_path_factory):
    return replace(write_compared_model(tmp_path_factory.mktemp("glm")), device="cpu")


@pytest.fixture(scope="session")
def family(compared):
    return GlmTts(compared)


@pytest.fixture(scope="session")
def voice(family):
    return family.prepare_voice(clip())


@pytest.fixture
def folder(compared, tmp_path):
    """A copy, to damage or rearrange."""
    yield Path(shutil.copytree(compared.model, tmp_path / "tuned"))
    shutil.rmtree(tmp_path)
