"""Train the demo's DiT and Vocos on utterances as they are spoken, and save a folder that `--model` loads."""

import random
import shutil
import time
from functools import partial
from pathlib import Path

import torch
import typer
import yaml
from safetensors.torch import save_file
from torch import Tensor

from f5serve import demo
from f5serve.bench.upstream import import_upstream
from f5serve.streaming.model_info import F5_TTS
from recipe.data import VOCAB, Data, Pool
from recipe.device import CUDA, DEVICE, captured, synchronize
from recipe.flow_loss import flow_loss
from recipe.optimizer import Optimizer
from recipe.vocoder_loss import SEGMENT, vocoder_loss

CONFIGS = ("config.yaml", "vocos/config.yaml")


class Trainer:
    def __init__(self, data: Data) -> None:
        config, vocos_config = (demo.CHECKPOINT_DIR / name for name in CONFIGS)
        arch = yaml.safe_load(config.read_text())["model"]["arch"]
        dit = import_upstream("f5_tts.model.backbones.dit").DiT(**arch, text_num_embeds=len(VOCAB), dropout=0.0)
        dit.phoneme_head = torch.nn.Linear(arch["dim"], 256)
        vocos = import_upstream("vocos").Vocos.from_hparams(vocos_config)
        self._dit = Optimizer(dit, lambda name: "blocks" in name and "attn_norm" not in name)
        self._vocos = Optimizer(vocos, lambda name: "pwconv" in name)
        self._data, self._steps = data, 0

        def flow_gradients(pool: Pool) -> Tensor:
            return self._dit.backward(flow_loss(dit, pool))

        def vocos_step() -> Tensor:
            loss = self._vocos.backward(vocoder_loss(vocos, data))
            self._vocos.step()
            return loss

        first, second = (torch.cuda.Stream(), torch.cuda.Stream()) if CUDA else (None, None)
        self._flow_gradients = [captured(partial(flow_gradients, pool), first) for pool in data.pools]
        self._dit_step, self._vocos_step = captured(self._dit.step, first), captured(vocos_step, second)

    def train(self, steps: int, share_left: float) -> str:
        """The rate warms up, holds, and falls over the last 60% of the run. Returns a line of progress."""
        rate = min(1, (self._steps + 1) / 300) * min(1, 0.02 + share_left / 0.6)
        self._dit.rate.fill_(1.5e-3 * rate)
        self._vocos.rate.fill_(1e-3 * rate)
        frames = [pool.size * pool.frames for pool in self._data.pools]
        synchronize()
        for gradients in random.choices(self._flow_gradients, frames, k=steps):
            flow = gradients()
            self._dit_step()
            sound = self._vocos_step()
        synchronize()
        self._steps += steps
        hours = sum(frames) / F5_TTS.frame_rate / 3600
        return f"step {self._steps}: flow {flow:.3f}, vocoder {sound:.3f}, {hours:.1f} h of speech"

    def save(self, out: Path) -> None:
        (out / "vocos").mkdir(parents=True, exist_ok=True)
        weights = {name: value for name, value in self._dit.averaged().items() if "phoneme_head" not in name}
        save_file(
            {f"ema_model.transformer.{name}": value for name, value in weights.items()}, out / "model.safetensors"
        )
        torch.save(self._vocos.averaged(), out / "vocos/pytorch_model.bin")
        (out / "vocab.txt").write_text("".join(f"{token}\n" for token in VOCAB))
        for name in CONFIGS:
            shutil.copyfile(demo.CHECKPOINT_DIR / name, out / name)


def main(data_folder: Path, out: Path, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    torch.set_default_device(DEVICE)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.benchmark = True
    data = Data(data_folder)
    while data.samples < 100 * SEGMENT:
        data.take_new_utterances()
    trainer = Trainer(data)
    start = saved = time.monotonic()
    while (now := time.monotonic()) < deadline:
        data.take_new_utterances()
        print(trainer.train(20 if CUDA else 1, (deadline - now) / (deadline - start)), flush=True)
        if now - saved > 120:
            saved = now
            trainer.save(out)
    trainer.save(out)


if __name__ == "__main__":
    typer.run(main)
