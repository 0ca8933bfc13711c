import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are defined


@pytest.fixture
def folder(micro_model, tmp_path):
    """A copy of the micro model, to damage or rearrange."""
    return Path(shutil.copytree(micro_model.model, tmp_path / "tuned"))


@pytest.fixture
def bundle(folder):
    """The micro model as IndicF5 is published: compiled, and with a vocoder, which is not the one in `vocos`."""
    model = load_file(folder / "model.safetensors")
    vocos = torch.load(folder / "vocos/pytorch_model.bin") | {"head.istft.window": torch.ones(1024)}
    weights = {name.replace("ema_model.", "ema_model._orig_mod."): value.clone() for name, value in model.items()}
    weights |= {f"vocoder._orig_mod.{name}": -value for name, value in vocos.items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "checkpoints").mkdir()
    (folder / "vocab.txt").rename(folder / "checkpoints/vocab.txt")
    return folder
