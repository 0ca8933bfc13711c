"""CI installs all that the tests need, so there a test may be skipped only for want of the right GPU."""

import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if item.get_closest_marker("gpu") else _strict(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _strict((yield))


def _strict(report):
    if os.environ.get("CI") and report.skipped and "GPU" not in (reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"CI may not skip this. {reason}"
    return report
