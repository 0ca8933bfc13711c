"""The tuner and its cache, with a made-up kernel and made-up times."""

import json

import pytest
import torch

pytest.importorskip("triton")

import triton

from f5serve.engine.cuda import tile_cache, tuning
from f5serve.engine.cuda.batch import Batch
from f5serve.engine.cuda.launch import Operands, Operation, Tile

CPU = torch.device("cpu")
FIRST, SMALL, LARGE = (Tile(rows, 64, 4, 3) for rows in (128, 64, 256))


class Gated:
    """Adds a gated input to its output. SMALL is fastest on few rows and LARGE on many."""

    def __init__(self):
        self.faults, self.timings, self.last = {}, 0, None

    def launch(self, tile, operands):
        kernel, fault = self, self.faults.get(tile)

        class Launch:
            def compile(self):
                if fault == "compiler":
                    raise RuntimeError("PassManager::run failed")

            def run(self):
                self.compile()
                if fault == "shared memory":
                    raise triton.OutOfResources(196_608, 101_376, "shared memory")
                if fault == "memory":
                    raise torch.OutOfMemoryError
                x = operands.x * 1.001 if fault == "bits" else operands.x
                operands.out.add_(x * operands.gates[0])
                kernel.last = tile, int(operands.batch.counts[0])

        return Launch()

    def times(self, series, device):
        self.timings += 1
        times = []
        for launches in series:
            launches[0]()
            tile, frames = self.last
            times.append({FIRST: 2, SMALL: 1 if frames < 4000 else 3, LARGE: 3 if frames < 4000 else 1}[tile])
        return times

    def tile(self, rows, tuner=None, tiles=(FIRST, SMALL, LARGE), width=8, dtype=torch.float16):
        x, out, gates = torch.zeros(3, rows, width, dtype=dtype)
        operands = Operands(Batch(rows, lambda lengths: [[1] for _ in lengths], CPU), x, out, gates=gates)
        return (tuner or tuning.Tuner(CPU)).tile(Operation("gated", tiles, self.launch), operands)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("F5SERVE_CACHE_DIR", str(tmp_path))
    return tmp_path / "tiles-v1"


@pytest.fixture
def kernel(folder, monkeypatch):
    kernel = Gated()
    monkeypatch.setattr(tuning, "replay_times", kernel.times)
    return kernel


def test_each_size_takes_its_fastest_tile_and_a_second_start_times_nothing(kernel):
    for _ in range(2):
        assert [kernel.tile(rows) for rows in (2_176, 2_304, 18_432)] == [SMALL, SMALL, LARGE]
        assert kernel.timings == 2


@pytest.mark.parametrize("fault", ["compiler", "shared memory", "bits"])
def test_a_faulty_tile_is_skipped(kernel, fault):
    kernel.faults[SMALL] = fault
    assert (kernel.tile(2_200), kernel.tile(18_432)) == (FIRST, LARGE)


def test_a_full_gpu_takes_the_first_tile_for_this_start_only(kernel):
    kernel.faults[FIRST] = "memory"
    assert kernel.tile(2_200) == FIRST
    kernel.faults.clear()
    assert kernel.tile(2_200) == SMALL


def test_a_lone_tile_is_not_timed(kernel, folder):
    assert kernel.tile(2_200, tiles=[LARGE]) == LARGE
    assert not kernel.timings and not folder.exists()


def test_another_shape_type_gpu_compiler_or_source_is_timed_afresh(kernel, monkeypatch):
    kernel.tile(2_200)
    kernel.tile(2_200, width=16)
    kernel.tile(2_200, dtype=torch.bfloat16)
    monkeypatch.setattr(tile_cache, "device_name", lambda _: "NVIDIA L4")
    kernel.tile(2_200)
    monkeypatch.setattr(triton, "__version__", "9.0")
    kernel.tile(2_200)
    monkeypatch.setattr(tile_cache, "file_digest", lambda _: "edited")
    kernel.tile(2_200)
    assert kernel.timings == 6


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"rows": 64', '"rows": 48'),
        lambda text: json.dumps(json.loads(text) | {"tiles": 3}),
    ],
)
def test_a_damaged_cache_is_made_again(kernel, folder, damage):
    kernel.tile(2_200)
    [file] = folder.iterdir()
    file.write_text(damage(file.read_text()))
    assert [kernel.tile(2_200), kernel.tile(2_200), kernel.timings] == [SMALL, SMALL, 2]


def test_a_cache_that_cannot_be_written_warns_once(kernel, folder, caplog):
    folder.touch()
    tuner = tuning.Tuner(CPU)
    assert [kernel.tile(rows, tuner) for rows in (2_200, 18_432, 2_200)] == [SMALL, LARGE, SMALL]
    assert kernel.timings == 2 and caplog.text.count("timed again at the next start") == 1
