from pathlib import Path

import pytest

pytest_plugins = ["tests.support.servers"] if (Path(__file__).parent / "support/servers.py").exists() else []


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("F5SERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def micro_model(tmp_path_factory):
    """Settings for a seeded random model, so small that a request takes milliseconds."""
    from f5serve.checkpoint.seeded import write_seeded_model
    from f5serve.checkpoint.spec import ModelSpec, VocosSpec

    spec = ModelSpec(dim=64, depth=2, heads=1, ff_dim=128, text_dim=32, text_layers=1)
    return write_seeded_model(tmp_path_factory.mktemp("micro"), spec, VocosSpec(dim=32, ff_dim=64, depth=1))
