import shutil
from pathlib import Path

import pytest

from f5serve.families.cosyvoice.family import CosyVoice
from tests.families.cosyvoice.cases import write_compared_model
from tests.support.comparison import clip


@pytest.fixture(scope="session")
def compared(tmp_path_factory):
    return write_compared_model(tmp_path_factory.mktemp("compared"))


@pytest.fixture(scope="session")
def family(compared):
    return CosyVoice(compared)


@pytest.fixture(scope="session")
def voice(family):
    return family.prepare_voice(clip())


@pytest.fixture(scope="session")
def second(tmp_path_factory):
    """CosyVoice 2."""
    return CosyVoice(write_compared_model(tmp_path_factory.mktemp("second"), version=2))


@pytest.fixture(scope="session")
def second_voice(second):
    return second.prepare_voice(clip())


@pytest.fixture
def folder(compared, tmp_path):
    """A copy, to damage or rearrange."""
    return Path(shutil.copytree(compared.model, tmp_path / "tuned"))
