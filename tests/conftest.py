import pytest

from tests.support.models import write_micro_model

pytest_plugins = ["tests.support.servers"]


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
    return write_micro_model(tmp_path_factory.mktemp("micro"))
