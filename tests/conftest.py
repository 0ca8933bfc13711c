import logging
import os

import pytest

from tests.support.models import write_micro_model

pytest.register_assert_rewrite("tests.families.shared")
pytest_plugins = ["tests.support.servers", "tests.support.skips"]


SLOW_FIXTURES = {"micro_server", "demo_server", "browser"}


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture(autouse=True)
def _own_log():
    """`serve` and `gateway` take over the log of the process that runs them."""
    root, ours = logging.getLogger(), logging.getLogger("f5serve")
    handlers, levels = root.handlers.copy(), (root.level, ours.level)
    yield
    for handler in root.handlers.copy():
        if type(handler) is logging.StreamHandler and handler not in handlers:
            root.removeHandler(handler)
    for logger, level in zip((root, ours), levels, strict=True):
        logger.setLevel(level)
    logging.captureWarnings(False)
    for name in ("F5SERVE_LOG_LEVEL", "F5SERVE_LOG_FORMAT"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def small_cosyvoice(tmp_path_factory):
    """Settings for a seeded CosyVoice model that says four speech tokens for each token of text."""
    from f5serve.families.cosyvoice.seeded import write_seeded_model

    return write_seeded_model(tmp_path_factory.mktemp("cosyvoice"))


@pytest.fixture(scope="session")
def micro_model(tmp_path_factory):
    """Settings for a seeded random model, so small that a request takes milliseconds."""
    return write_micro_model(tmp_path_factory.mktemp("micro"))
