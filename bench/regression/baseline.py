"""Save ratios and pass counts, judge a run against them, and print it."""

import json
import statistics
import time
from functools import cache

PAUSES = (0, 0.1, 0.3, 0.6, 1, 2)  # seconds before each new measurement of a suspect, to outlast a busy spell
EXTRA_PASSES = 1.1  # rounding differs between processors, and can cost an iteration
SAVED = ("ratio", "passes", "workload")


@cache
def load(path):
    return json.loads(path.read_text())


def save(path, rows):
    """Cases that did not run keep their entries."""
    entries = load(path) if path.exists() else {}
    entries |= {name: {key: row[key] for key in SAVED} for name, row in rows.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")


def settle(config, name, row, measure_again):
    """Measure again where one ratio is not enough, and update `row`. Returns the regression in words, if any."""
    if config.getoption("save_baseline"):
        row["ratio"] = statistics.median([row["ratio"], measure_again(), measure_again()])
    path = config.getoption("baseline")
    return path and judge(row, load(path).get(name), config.getoption("max_slowdown"), measure_again)


def judge(row, saved, limit, measure_again, pauses=PAUSES):
    if not saved or saved["workload"] != row["workload"]:
        return None
    if saved["passes"] and row["passes"] > saved["passes"] * EXTRA_PASSES:
        row["change"] = row["ratio"] / saved["ratio"]
        return f"{row['passes']} passes over the data, up from {saved['passes']}"
    for pause in pauses:
        if row["ratio"] <= limit * saved["ratio"]:
            break
        time.sleep(pause)
        row["ratio"], row["retries"] = min(row["ratio"], measure_again()), row.get("retries", 0) + 1
    row["change"] = row["ratio"] / saved["ratio"]
    return f"{row['change']:.2f}x slower, at best of {1 + len(pauses)} measurements" if row["change"] > limit else None


def table(rows):
    columns = "{:52} {:>10} {:>10} {:>7} {:>13} {:>9} {:11} {:>11} {:>7}"
    yield columns.format("case", "ms", "M values/s", "passes", "first call ms", "ratio", "to", "vs baseline", "retries")
    for name, row in rows.items():
        yield columns.format(
            name.removeprefix("test_"),
            f"{row['seconds'] * 1e3:.4f}",
            f"{row['throughput'] / 1e6:.1f}",
            row["passes"] or "",
            f"{row['first_call'] * 1e3:.1f}",
            f"{row['ratio']:.4f}",
            row["reference"],
            f"{row['change']:.2f}" if "change" in row else "-",
            row.get("retries", ""),
        )
