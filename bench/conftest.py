"""The options and the printed table of `pytest bench`."""

from pathlib import Path

import pytest

from .regression import baseline


def pytest_addoption(parser):
    add = parser.getgroup("fastlogreg's regression suite").addoption
    add("--save-baseline", type=Path, metavar="FILE", help="save this run's ratios and pass counts")
    add("--baseline", type=Path, metavar="FILE", help="fail the cases that are slower than in this file")
    add("--max-slowdown", type=float, default=1.35, help="the factor that counts as slower (default: 1.35)")
    add("--slow-down", metavar="LOOP", help="make a compiled loop 1.5x slower, to see the suite catch it")


def pytest_configure(config):
    config.option.benchmark_quiet = not config.option.benchmark_verbose  # the table below replaces the plugin's
    compared, saved = config.getoption("baseline", None), config.getoption("save_baseline", None)
    if compared and not compared.is_file():
        raise pytest.UsageError(f"There is no baseline at {compared}; make one with --save-baseline.")
    if (compared or saved) and config.option.benchmark_disable:
        raise pytest.UsageError("A baseline needs timings; leave out --benchmark-disable.")


def pytest_terminal_summary(terminalreporter, config):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    rows = {r.nodeid.partition("::")[2]: row for r in reports for key, row in r.user_properties if key == "speed"}
    if not rows:
        return
    terminalreporter.section("speed")
    terminalreporter.line("\n".join(baseline.table(rows)))
    if config.getoption("baseline", None):
        compared = sum("change" in row for row in rows.values())
        terminalreporter.line(f"The baseline covers {compared} of {len(rows)} cases.")
    if path := config.getoption("save_baseline", None):
        baseline.save(path, rows)
        terminalreporter.line(f"Saved the baseline in {path}.")
