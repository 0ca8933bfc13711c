"""Every tile of the portable kernels, where the other tests take the first."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from f5serve.engine.cuda.layers import FP8, Epilogue
from tests.engine.cuda.cases import on_gpu
from tests.engine.cuda.test_kernels import SPEC, Step

pytest.importorskip("triton")

from triton.runtime.errors import OutOfResources

from f5serve.engine.cuda import tuning


class EveryTile:
    """A tuner that holds each tile's result against the first one's."""

    def __init__(self):
        self.compared = 0

    def tile(self, operation, operands):
        results = []
        for tile in operation.tiles:
            out = operands.out.clone()
            try:
                operation.launch(tile, operands._replace(out=out)).run()
            except OutOfResources:
                continue
            results.append(out.float())
            bound = 0 if out.is_cuda else 4e-3  # NumPy orders its sums by their shapes
            torch.testing.assert_close(
                results[-1], results[0], rtol=bound, atol=bound, equal_nan=True, msg=f"{operation.name}, {tile}"
            )
        self.compared += len(results) - 1
        return operation.tiles[0]


def run_block(step, narrow):
    spec, kernels = step.kernels.spec, step.kernels
    (x, _), (hidden, _) = step.random(spec.dim, narrow), step.random(spec.dim)
    qkv, expanded = step.buffer(3 * spec.attention_dim), step.buffer(spec.ff_dim, narrow)
    fp8, ([gates], _) = narrow == FP8, step.table(spec.dim, 1)
    kernels.linear(x, step.layer(spec.dim, qkv.shape[1], fp8)[0], qkv, Epilogue.ROTATE)
    attn_out = step.buffer(spec.attention_dim, narrow)
    kernels.attention(qkv, attn_out)
    kernels.linear(attn_out, step.layer(spec.attention_dim, spec.ff_dim, fp8)[0], expanded, Epilogue.GELU)
    kernels.linear(expanded, step.layer(spec.ff_dim, spec.dim, fp8)[0], hidden, Epilogue.GATE, gates)
    return hidden[: step.layout.frames]


@pytest.mark.parametrize(
    ("kernel_set", "descriptors", "narrow"),
    [
        pytest.param("interpreted", False, torch.float16, marks=pytest.mark.slow, id="pointers"),
        pytest.param("interpreted", True, torch.float16, marks=pytest.mark.slow, id="descriptors"),
        pytest.param("portable", False, torch.float16, marks=pytest.mark.gpu, id="gpu-pointers"),
        pytest.param("portable", None, torch.float16, marks=pytest.mark.gpu, id="gpu-fp16"),
        pytest.param("portable", None, FP8, marks=pytest.mark.gpu, id="gpu-fp8"),
    ],
    indirect=["kernel_set"],
)
def test_every_tile_gives_the_same_result(kernel_set, descriptors, narrow):
    on_cpu = kernel_set[1].type == "cpu"
    spec = replace(SPEC, dim=128, heads=1, rotated=1, ff_dim=192) if on_cpu else replace(SPEC, ff_dim=1024)
    step = Step(kernel_set, (131, 5) if on_cpu else (1100, 1, 193, 4096), spec, narrow)
    if descriptors is not None:
        step.kernels._has_descriptors = descriptors
    step.kernels.tuner = EveryTile()
    assert run_block(step, narrow).isfinite().all()
    assert step.kernels.tuner.compared >= 12


@pytest.mark.parametrize("kernel_set", ["interpreted", on_gpu("portable")], indirect=True)
def test_tiles_go_through_every_band_of_rows(kernel_set):
    step = Step(kernel_set, (64 * 10 + 3,))
    (x, values), out = step.random(64), step.buffer(192)
    layer, plain = step.layer(64, 192, fp8=False)
    step.kernels.linear(x, layer, out, Epilogue.STORE)
    step.check(out, plain(values))


@pytest.mark.parametrize("kernel_set", [on_gpu("portable")], indirect=True)
def test_tuning_changes_no_bit_and_is_done_once(kernel_set, tmp_path, monkeypatch):
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path))

    def result(tuner):
        step = Step(kernel_set, (1100, 193), replace(SPEC, ff_dim=1024))
        step.kernels.tuner = tuner
        return run_block(step, torch.float16)

    expected = result(None)
    assert torch.equal(result(tuning.Tuner(kernel_set[1])), expected)
    [file] = (tmp_path / "tiles-v1").iterdir()
    assert len(json.loads(file.read_text())["tiles"]) == 4
    monkeypatch.delattr(tuning, "replay_times")
    assert torch.equal(result(tuning.Tuner(kernel_set[1])), expected)


@pytest.mark.slow
def test_the_first_tiles_compile_and_fit_the_smallest_gpus():
    """The interpreter accepts much that the compiler refuses."""
    command = [sys.executable, Path(__file__).with_name("compile_tiles.py"), "86", "120"]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    sizes = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout.split()
    assert len(sizes) == 56 and max(map(int, sizes)) <= 99 * 1024
