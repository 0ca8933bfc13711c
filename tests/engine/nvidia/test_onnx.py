"""The ONNX graphs: run by onnxruntime behind our runner, and built by TensorRT-RTX, which needs no GPU."""

import shutil
import sys
from functools import cache

import numpy as np
import pytest
import torch

from f5serve.cli.main import main
from f5serve.cli.scripts import compile_vocoder, export_vocoder
from f5serve.core import limits
from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.eager import plain_dit
from f5serve.engine.parity import check_vocoder, speech_mel, worst_frame
from f5serve.engine.tensorrt import build, library, vocoder
from f5serve.engine.tensorrt.export import MASKED, export_dit
from f5serve.engine.tensorrt.signature import Range
from f5serve.engine.trtllm import build as trtllm_build
from f5serve.families.f5.seeded import write_small_model
from f5serve.families.registry import open_family
from f5serve.nn.device import DTYPES
from f5serve.nn.dit import DiTSpec
from f5serve.nn.layout import Layout, Streamed
from f5serve.nn.unet import UNetSpec
from f5serve.nn.unett import UNetTSpec
from f5serve.streaming.model_info import F5_TTS
from tests.engine.nvidia.models import BATCHES, assert_neighbours_change_nothing, error_of
from tests.engine.nvidia.tensorrt_double import Program
from tests.support.networks import seeded_network, step_inputs, streaming_network

pytestmark = pytest.mark.slow

onnxruntime = pytest.importorskip("onnxruntime")

# An export takes seconds, so the two precisions share the two models between them.
MODELS = {"fp32": "v0 with options", "fp16": "v1"}
BOUNDS = {"fp32": 1e-4, "fp16": 1e-2}
TYPES = {"float": torch.float32, "float16": torch.float16, "int32": torch.int32, "bool": torch.bool}


@pytest.fixture(scope="module")
def dit_graph(network_of, tmp_path_factory):
    @cache
    def export(precision):
        path = tmp_path_factory.mktemp("onnx") / "dit.onnx"
        export_dit(network_of(MODELS[precision]), DTYPES[precision], path)
        return path

    return export


@pytest.fixture(scope="module")
def vocoder_graph(tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "new folder" / "vocos_vocoder.onnx"
    main(
        export_vocoder.app,
        args=["--vocoder", "vocos", "--output-path", str(path), "--model", "demo"],
        standalone_mode=False,
    )
    return path


@pytest.fixture(scope="module")
def vocos():
    return open_family(Settings(model="demo")).vocoder


def program(graph, profile, output_shape):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, inputs = onnxruntime.InferenceSession(graph, options), {}
    for tensor in session.get_inputs():
        dynamic = iter(profile[tensor.name])
        ranges = [(size,) * 3 if isinstance(size, int) else next(dynamic) for size in tensor.shape]
        inputs[tensor.name] = TYPES[tensor.type.removeprefix("tensor(").removesuffix(")")], ranges
    (output,) = session.get_outputs()

    def run(values):
        return torch.from_numpy(session.run(None, {name: value.numpy() for name, value in values.items()})[0])

    return Program(inputs, output.name, output_shape, run)


@pytest.fixture(params=MODELS)
def dit(request, gpu, network_of, dit_graph, tmp_path):
    """With the profile of a stock model, which takes a large step in several runs."""
    settings, network = Settings(precision=request.param), network_of(MODELS[request.param])
    profile = build.dit_profile(16, settings.frame_budget)
    gpu.store(program(dit_graph(request.param), profile, lambda shapes: shapes["x"]), tmp_path / build.PLAN_FILE)
    return build.load(network, settings, tmp_path), network


@pytest.fixture
def vocoder_program(vocoder_graph):
    return program(vocoder_graph, vocoder.PROFILE, lambda s: (s["mel"][0], (s["mel"][2] - 1) * F5_TTS.hop_length))


@pytest.fixture
def rtx(gpu, monkeypatch):
    bindings = pytest.importorskip("tensorrt_rtx_bindings")
    monkeypatch.setitem(sys.modules, "tensorrt", bindings)
    monkeypatch.setattr(library, "OLDEST", (1, 7))  # it has its own version numbers


@pytest.mark.parametrize("batch", BATCHES)
def test_dit_matches_the_reference(dit, batch):
    engine, network = dit
    assert error_of(engine, network, BATCHES[batch]) < BOUNDS[engine.precision]


def test_scores_mask_and_softmax_are_float32_in_a_float16_graph(dit_graph):
    """onnxruntime does float16 arithmetic in float32 where it can, so the graph's own types are read."""
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(dit_graph("fp16"))).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    maker = {name: node for node in graph.node for name in node.output}
    softmaxes = [node for node in graph.node if node.op_type == "Softmax"]
    assert len(softmaxes) == 2
    for softmax in softmaxes:
        masking = maker[softmax.input[0]]
        gemm = maker[masking.input[0]]
        assert (masking.op_type, gemm.op_type) == ("Add", "MatMul")
        assert {types[name] for node in (softmax, masking, gemm) for name in node.input} == {onnx.TensorProto.FLOAT}
    assert np.float32(1e12) + np.float32(MASKED) < -1e12


def test_dit_keeps_sequences_apart(dit):
    engine, network = dit
    assert_neighbours_change_nothing(engine, network.spec)


@pytest.fixture(scope="module")
def streaming(tmp_path_factory):
    network, path = streaming_network(depth=1), tmp_path_factory.mktemp("onnx") / "dit.onnx"
    export_dit(network, torch.float16, path)
    return network, path


def test_a_dit_that_streams_matches_the_reference_with_and_without_its_mask(gpu, streaming, tmp_path):
    (network, graph), settings = streaming, Settings(precision="fp16")
    profile = build.dit_profile(16, settings.frame_budget, network.spec)
    gpu.store(program(graph, profile, lambda shapes: shapes["x"]), tmp_path / build.PLAN_FILE)
    engine = build.load(network, settings, tmp_path)
    *step, whole = step_inputs(network.spec, (333, 50, 1100, 7, 129))
    mixed = Layout(whole.lengths, (Streamed(), None, None, Streamed(), Streamed()))
    expected = [plain_dit(network).velocity(*step, layout) for layout in (whole, mixed)]
    for layout, own, other in zip((whole, mixed), expected, expected[::-1], strict=True):
        found = engine.velocity(*step, layout)
        assert worst_frame(found, own) < BOUNDS["fp16"] < worst_frame(found, other)
    assert_neighbours_change_nothing(engine, network.spec)


def test_a_dit_that_streams_builds_for_tensorrt_and_is_refused_by_trtllm(rtx, streaming, tmp_path, monkeypatch):
    network, graph = streaming
    monkeypatch.setattr(build, "export_dit", lambda network, dtype, path: shutil.copy(graph, path))
    build.build(network, Settings(precision="fp16"), tmp_path)
    assert (tmp_path / build.PLAN_FILE).stat().st_size > sum(map(torch.numel, network.weights.values())) * 2
    with pytest.raises(SetupError, match="has no block mask"):
        trtllm_build.build(network, Settings(precision="fp16"), tmp_path)


@pytest.mark.parametrize(
    ("spec", "precision", "refusal"),
    [
        pytest.param(UNetTSpec(100, 64, 2, 2, 32, 64, 1), "fp16", "only the DiT", id="unett"),
        pytest.param(DiTSpec(80, 64, 1, 2, 32, 64, 1, speaker_dim=24), "fp32", "modulation by speaker", id="speaker"),
        pytest.param(UNetSpec(dim=32, middle=0, depth=1, heads=2, head_dim=32), "fp16", "only the DiT", id="unet"),
    ],
)
def test_other_networks_run_on_tensorrt_and_not_on_trtllm(gpu, spec, precision, refusal, tmp_path, request):
    network, settings, graph = seeded_network(spec), Settings(precision=precision), tmp_path / "dit.onnx"
    export_dit(network, DTYPES[precision], graph)
    profile = build.dit_profile(16, settings.frame_budget, spec)
    gpu.store(program(graph, profile, lambda shapes: shapes["x"]), tmp_path / build.PLAN_FILE)
    engine = build.load(network, settings, tmp_path)
    for batch in ("one frame", "mixed"):
        assert error_of(engine, network, BATCHES[batch]) < BOUNDS[precision]
    assert_neighbours_change_nothing(engine, spec)
    with pytest.raises(SetupError, match=refusal):
        trtllm_build.build(network, settings, tmp_path)
    request.getfixturevalue("rtx")
    build.compile_plan(graph, profile, tmp_path / "built.plan")
    assert (tmp_path / "built.plan").stat().st_size > sum(map(torch.numel, network.weights.values())) * 2


def test_vocoder_matches_the_reference_at_every_length_that_the_pipeline_makes(gpu, vocoder_program, vocos, tmp_path):
    vocode = vocoder.PlanVocoder(gpu.store(vocoder_program, tmp_path / "vocoder.plan"), "cpu")
    rows = check_vocoder(vocode, vocos, torch.device("cpu")).rows
    assert {limits.MIN_SPEECH_FRAMES, limits.MAX_FRAMES} < {row.frames for row in rows}
    assert max(row.error for row in rows) < 1e-3
    # Upstream's profile ends at 3,000 frames.
    for frames in (99, 100, 3000, 3001):
        assert vocode(np.zeros((100, frames), np.float32)).shape == ((frames - 1) * F5_TTS.hop_length,)


def test_vocoder_takes_a_batch(vocoder_program, vocos):
    mels = speech_mel(3 * 101, vocos.mel).view(3, 101, -1).mT.contiguous()
    expected = np.stack([vocos.open(torch.device("cpu"))(mel.numpy()) for mel in mels])
    np.testing.assert_allclose(vocoder_program.run({"mel": mels}), expected, atol=1e-4)


def test_a_waveform_outlives_the_next_call(gpu, vocoder_program, vocos, tmp_path):
    vocode = vocoder.PlanVocoder(gpu.store(vocoder_program, tmp_path / "vocoder.plan"), "cpu")
    mel = speech_mel(60, vocos.mel).T.numpy()
    first = vocode(mel)
    assert not np.allclose(first, vocode(mel - 1))


@pytest.mark.parametrize("precision", MODELS)
def test_dit_builds(rtx, precision, network_of, dit_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(build, "export_dit", lambda network, dtype, path: shutil.copy(dit_graph(precision), path))
    network = network_of(MODELS[precision])
    build.build(network, Settings(precision=precision), tmp_path)
    (plan,) = tmp_path.iterdir()
    assert plan.name == build.PLAN_FILE
    assert plan.stat().st_size > sum(map(torch.numel, network.weights.values())) * DTYPES[precision].itemsize


def test_vocoder_builds(rtx, vocoder_graph, vocos, tmp_path, monkeypatch):
    monkeypatch.setattr(vocoder, "export_vocoder", lambda vocoder, path: shutil.copy(vocoder_graph, path))
    vocoder.build(vocos, Settings(), tmp_path)
    main(compile_vocoder.app, args=[str(vocoder_graph), str(tmp_path / "scripted.plan")], standalone_mode=False)
    sizes = {plan.name: plan.stat().st_size for plan in tmp_path.iterdir()}
    assert sizes.keys() == {vocoder.PLAN_FILE, "scripted.plan"}
    assert min(sizes.values()) > sum(weight.nbytes for weight in vocos.reference().parameters())


def test_bigvgans_graph_matches_the_reference_and_builds(rtx, tmp_path):
    settings, graph = write_small_model(tmp_path, "F5TTS_Base_bigvgan"), tmp_path / "bigvgan.onnx"
    flags = ["--vocoder", "bigvgan", "--output-path", str(graph), "--model", settings.model]
    main(export_vocoder.app, args=flags, standalone_mode=False)
    bigvgan, run = open_family(settings).vocoder, program(graph, vocoder.PROFILE, None).run
    for batch, frames in (1, limits.MIN_SPEECH_FRAMES), (3, 41):
        mels = speech_mel(batch * frames, bigvgan.mel).view(batch, frames, -1).mT.contiguous()
        np.testing.assert_allclose(run({"mel": mels}), bigvgan.reference()(mels), atol=1e-5)
    main(compile_vocoder.app, args=[str(graph), str(tmp_path / "vocoder.plan")], standalone_mode=False)
    assert (tmp_path / "vocoder.plan").stat().st_size > sum(each.nbytes for each in bigvgan.reference().parameters())


def test_a_profile_that_the_graph_cannot_take_fails_with_the_builders_reason(rtx, dit_graph, tmp_path):
    profile = build.dit_profile(16, 8192) | {"position": [Range(9000, 9000, 9000)]}
    with pytest.raises(SetupError, match=r"could not build dit.onnx: .*(frames|equal)"):
        build.compile_plan(dit_graph("fp16"), profile, tmp_path / "dit.plan")
    assert not any(tmp_path.iterdir())


def test_the_wrong_file_is_refused_as_a_vocoder(rtx, dit_graph, tmp_path):
    with pytest.raises(SetupError, match=r"should have the inputs .*'mel'"):
        build.compile_plan(dit_graph("fp16"), vocoder.PROFILE, tmp_path / "vocoder.plan")
    (tmp_path / "page.onnx").write_text("<html>Not found</html>")
    with pytest.raises(SetupError, match=r"could not parse .*page.onnx"):
        build.compile_plan(tmp_path / "page.onnx", vocoder.PROFILE, tmp_path / "vocoder.plan")


def test_fp8_is_refused(gpu, network_of, tmp_path):
    with pytest.raises(SetupError, match="fp32 or fp16, not fp8"):
        build.build(network_of("v1"), Settings(precision="fp8"), tmp_path)
