"""Every vocoder that runs in PyTorch can leave out the samples before a frame."""

import numpy as np
import pytest
import torch

from f5serve.core.errors import InputError
from f5serve.vocoders.base import Vocoder
from f5serve.vocoders.vocos import Vocos, VocosSpec


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("opened", [Vocos.open, Vocoder.open], ids=["vocos", "any"])
def test_the_samples_from_a_frame_on_are_the_end_of_the_whole(opened, device, tmp_path):
    torch.manual_seed(0)
    shapes = VocosSpec(dim=32, ff_dim=64, depth=1).stock_shapes()
    (path := tmp_path / "vocos.bin").touch()
    vocos = Vocos({name: 0.2 * torch.randn(shape) for name, shape in shapes.items()}, path, None)
    vocode, mel = opened(vocos, torch.device(device)), torch.randn(100, 20).numpy()
    whole = vocode(mel)
    vocode(torch.randn(100, 50).numpy())  # which must leave no trace, in the buffers or in the samples already given
    for start in (0, 7, 19):
        assert np.array_equal(vocode(mel, start), whole[start * 256 :])
    with pytest.raises(InputError, match="from 0 to 19, the last frame, not 20"):
        vocode(mel, 20)
