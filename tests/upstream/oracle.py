"""Upstream's models, built by upstream's code from upstream's configs, so that nothing of ours shapes the answer."""

from importlib.resources import files
from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from f5serve.bench.upstream import build_cfm, import_upstream

TOLERANCE = 1e-4


def packaged(name):
    return Path(str(files("f5_tts").joinpath(name)))


def stock_vocab():
    return packaged("infer/examples/vocab.txt")


def stock_config(name, **changes):
    config = yaml.safe_load(packaged(f"configs/{name}.yaml").read_text())
    config["model"]["arch"] |= changes
    return config


def randomised(module):
    """Upstream starts its gates and its output at zero, and a model that answers zeros matches anything."""
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.requires_grad_(False).named_parameters():
        if name.endswith("text_embed.text_embed.weight"):
            parameter.uniform_(-2, 2, generator=generator)
        elif parameter.squeeze().ndim == 1:
            middle = 1 if name.endswith(("weight", ".g")) else 0
            parameter.uniform_(middle - 0.3, middle + 0.3, generator=generator)
        else:
            reach = (3 / parameter[0].numel()) ** 0.5
            parameter.uniform_(-reach, reach, generator=generator)
    return module.eval()


def random_cfm(config, folder):
    """Also saves it as upstream does, as `folder`/model.safetensors and `folder`/training.yaml."""
    ids, size = import_upstream("f5_tts.model.utils").get_tokenizer(str(stock_vocab()), "custom")
    cfm = randomised(build_cfm(config["model"], ids, size))
    save_file({f"ema_model.{name}": value for name, value in cfm.state_dict().items()}, folder / "model.safetensors")
    (folder / "training.yaml").write_text(yaml.safe_dump(config))
    return cfm


def relative_error(found, expected):
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    assert found.shape == expected.shape
    assert expected.std() > 1e-3
    return float((found - expected).norm() / expected.norm())
