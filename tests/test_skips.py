import os
import sys

import pytest

from tests.support.programs import ROOT, run

TESTS = {
    "test_module.py": "import pytest\npytest.importorskip('no_such_package')\n",
    "test_function.py": "import pytest\ndef test_it(): pytest.importorskip('no_such_package')\n",
    "test_hardware.py": "import pytest\ndef test_it(): pytest.skip('needs a Hopper GPU')\n",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ci", "status", "summary"), [("true", 1, "1 failed, 1 skipped, 1 error"), ("", 0, "3 skipped")]
)
def test_a_missing_dependency_fails_in_ci_and_is_skipped_elsewhere(tmp_path, ci, status, summary):
    for name, text in TESTS.items():
        (tmp_path / name).write_text(text)
    env = os.environ | {"CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = sys.executable, "-m", "pytest", "-p", "tests.support.skips", "--continue-on-collection-errors"
    assert summary in run(*command, cwd=tmp_path, env=env, status=status).stdout
