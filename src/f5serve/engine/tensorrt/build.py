"""Build and open the `tensorrt` engine, with calls that TensorRT 10.14, 11 and TensorRT-RTX have in common."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from f5serve.core.errors import SetupError
from f5serve.core.settings import Settings
from f5serve.engine.tensorrt import library
from f5serve.engine.tensorrt.export import dit_inputs, export_dit
from f5serve.engine.tensorrt.runner import PlanEngine
from f5serve.engine.tensorrt.signature import AXES, Range, axis_ranges, unfused_sequences
from f5serve.nn.device import DTYPES, resolve_precision
from f5serve.nn.flow import Network, NetworkSpec
from f5serve.nn.layout import GAP

PLAN_FILE = "dit.plan"
PRECISIONS = ("fp32", "fp16")

versions = library.versions


def build(network: Network, settings: Settings, folder: Path) -> None:
    library.import_tensorrt()
    device, precision = library.gpu_for(settings), resolve_precision(settings)
    if precision not in PRECISIONS:
        raise SetupError(f"the tensorrt engine runs in {' or '.join(PRECISIONS)}, not {precision}")
    with TemporaryDirectory(dir=folder) as scratch:
        graph = Path(scratch) / "dit.onnx"
        export_dit(network, DTYPES[precision], graph)
        with torch.cuda.device(device):
            compile_plan(
                graph, dit_profile(network.spec.heads, settings.frame_budget, network.spec), folder / PLAN_FILE
            )


def load(network: Network, settings: Settings, folder: Path) -> PlanEngine:
    return PlanEngine("tensorrt", folder / PLAN_FILE, settings, network.spec)


def dit_profile(heads: int, frame_budget: int, spec: NetworkSpec | None = None) -> dict[str, list[Range]]:
    """Whether attention is fused is the builder's choice, so the profile has to fit either way."""
    ranges = axis_ranges(unfused_sequences(heads), frame_budget, spec.reach if spec else GAP)
    return {name: [ranges[axis] for axis in AXES[name]] for name in dit_inputs(spec)}


def compile_plan(graph: Path, profile: Mapping[str, Sequence[Range]], path: Path) -> None:
    """Build for the current GPU. `profile` gives each input a range for each of its dynamic axes, in order."""
    trt = library.import_tensorrt()
    builder = trt.Builder(library.logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger(trt))
    # A file that is not ONNX at all can pass as an empty graph.
    if not (parser.parse_from_file(str(graph)) and network.num_outputs):
        raise SetupError(library.with_causes(f"TensorRT could not parse {graph} as ONNX"))

    inputs = {tensor.name: tuple(tensor.shape) for tensor in map(network.get_input, range(network.num_inputs))}
    found = {name: shape.count(-1) for name, shape in inputs.items()}
    if found != (expected := {name: len(ranges) for name, ranges in profile.items()}):
        raise SetupError(f"{graph} should have the inputs and numbers of dynamic axes {expected}, and has {found}")
    shapes = builder.create_optimization_profile()
    for name, shape in inputs.items():
        dynamic = iter(profile[name])
        ranges = [next(dynamic) if size == -1 else Range(size, size, size) for size in shape]
        shapes.set_shape(name, *zip(*ranges, strict=True))

    config = builder.create_builder_config()
    config.add_optimization_profile(shapes)
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, it would round the inputs of float32 GEMMs to 10 bits
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise SetupError(library.with_causes(f"TensorRT could not build {graph.name}"))
    path.write_bytes(plan)
