"""Skipping a test that lacks outside data, and the pytest plugin whose `--no-skips` makes that a failure.

PYTEST_DONT_REWRITE, since conftest.py imports this before pytest does.
"""

import pytest

from support import DATA


def public_data(name):
    """A file or folder of the public test data. Skips the calling test without it."""
    if not (DATA / name).exists():
        pytest.skip(f'needs {DATA / name}; "Test data" in docs/testing.md says how to get it')
    return DATA / name


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail each test that skips, unless it is marked gpu")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if not item.get_closest_marker("gpu"):
        _refuse_skip(report, item.config)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    _refuse_skip(report, collector.config)
    return report


def _refuse_skip(report, config):
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"--no-skips forbids this. {reason}"
