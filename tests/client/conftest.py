import numpy as np
import pytest

from f5serve.core.clip import Clip


@pytest.fixture
def clip():
    return Clip(np.linspace(-0.5, 0.5, 1_000, dtype=np.float32), 16_000, "What it says.")
