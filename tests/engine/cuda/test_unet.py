"""The U-Net on the fused kernels."""

from dataclasses import replace

import pytest
import torch

from f5serve.core import limits
from f5serve.core.errors import SetupError
from f5serve.engine.parity import worst_frame
from f5serve.nn.layout import Layout, Streamed
from f5serve.nn.unet import UNetSpec
from tests.engine.cuda.cases import for_each_kernel_set, on_gpu
from tests.engine.cuda.test_network import run
from tests.support.networks import step_inputs
from tests.support.unet import seeded_unet

pytest.importorskip("triton")
from f5serve.engine.cuda.portable import PortableKernels
from f5serve.engine.cuda.unet.convolution import FusedConvolution
from f5serve.engine.cuda.unet.network import FusedUNet, open_unet

SMALL = UNetSpec(channels=16, dim=64, middle=1, depth=1, heads=1, block=4)
STOCK_WIDTHS = UNetSpec(middle=1, depth=2)
BOUNDS = {"fp16": 6e-3, "bf16": 5e-2}


@pytest.mark.slow
@for_each_kernel_set()
def test_it_matches_the_plain_model_whole_and_streamed_whatever_the_buffers_held(kernel_set):
    kind, device = kernel_set
    spec = SMALL if device.type == "cpu" else replace(STOCK_WIDTHS, block=SMALL.block)
    plain = seeded_unet(spec).plain()
    network = FusedUNet(plain, kind(spec, 24, device), "fp16")
    x, condition, time, layout = step_inputs(spec, (24,))
    network.load(x.to(device), torch.full_like(condition, torch.nan).to(device), time, layout)
    *step, whole = step_inputs(spec, (5, 1, 9))
    mixed = Layout(whole.lengths, (None, None, Streamed()))
    found = run(network, device, *step, mixed)
    assert worst_frame(found, plain.velocity(*step, mixed)) < BOUNDS["fp16"]
    assert worst_frame(found, plain.velocity(*step, whole)) > BOUNDS["fp16"]


@for_each_kernel_set()
def test_a_convolution_reads_across_tiles_but_not_across_sequences(kernel_set):
    (kind, device), layout = kernel_set, Layout((63, 2, 1, 65))
    stage, batch = seeded_unet(SMALL).plain().stages[1], kind(SMALL, 200, device).batch
    batch.upload(layout, [0] * len(layout.lengths))
    x = torch.randn(200, SMALL.dim, generator=torch.Generator().manual_seed(0)).half()
    x[63:65] = x[layout.frames :] = torch.nan
    own, out = x[: layout.frames].float(), torch.ones_like(x, device=device)
    expected = stage.second(own, layout.indices(gap=SMALL.reach)) + stage.shortcut(own)
    fused = FusedConvolution.of(stage.second, device, torch.float16, stage.shortcut)
    fused.run(batch, x.to(device), out, skipped=x.to(device))
    torch.testing.assert_close(out[: layout.frames].float().cpu(), expected, rtol=0, atol=5e-3, equal_nan=True)
    assert expected.isnan().any(dim=1).sum() == 2 and (out[layout.frames :] == 1).all()


@pytest.mark.parametrize(
    ("spec", "precision", "message"),
    [
        (SMALL, "fp8", "FP8 runs only the DiT"),
        (replace(SMALL, dim=192), "fp16", "not 192 and 64"),
        (replace(SMALL, channels=20), "fp16", "not 64 and 80"),
    ],
)
def test_what_the_kernels_cannot_run_is_refused(spec, precision, message):
    with pytest.raises(SetupError, match=message):
        FusedUNet(seeded_unet(spec).plain(), PortableKernels(spec, 8, torch.device("cpu")), precision)


@for_each_kernel_set(precision=map(on_gpu, BOUNDS))
def test_the_engine_takes_its_fullest_steps_and_gives_the_same_bits_alone(kernel_set, precision):
    (kind, device), network, budget = kernel_set, seeded_unet(STOCK_WIDTHS), limits.MIN_FRAME_BUDGET
    engine, plain = open_unet(network, kind.name, device, precision, budget, 0), network.plain().to(device)
    for lengths in (budget // limits.MAX_SEQUENCES,) * limits.MAX_SEQUENCES, (limits.MAX_FRAMES,) * 2, (383, 1, 586):
        x, condition, time, layout = step_inputs(network.spec, lengths)
        x, condition = x.to(device), condition.to(device)
        layout = Layout(lengths, tuple(Streamed() if index % 2 else None for index in range(len(lengths))))
        together = engine.velocity(x, condition, time, layout).clone()
        assert worst_frame(together, plain.velocity(x, condition, time, layout)) < BOUNDS[precision]
        for index in (-2, -1):
            own = slice(layout.starts[index], layout.starts[index] + lengths[index])
            alone = Layout((lengths[index],), (layout.streamed[index],))
            assert torch.equal(engine.velocity(x[own], condition[own], time[[index]], alone), together[own])
