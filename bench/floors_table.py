"""Print each floor's ratios. A miss is marked but fails nothing: that would be asserting a time."""

CYTHON_FLOOR = 0.7


def floors_table(rows):
    seconds = {}
    for row in rows.values():
        seconds.setdefault((row["name"], row["peer"], row["floor"]), {})[row["entrant"]] = row["seconds"]

    def speedup(times, ours, theirs, floor=0.0):
        if ours not in times or theirs not in times:
            return "-"
        ratio = times[theirs] / times[ours]
        return f"{ratio:.2f}x" + " UNDER" * (ratio < floor)

    yield f"| what | peer | peer ms | floor | Numba | Cython | Cython over Numba (floor {CYTHON_FLOOR}x) |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for (name, peer, floor), times in seconds.items():
        yield (
            f"| {name:42} | {peer:27} | {times.get('peer', float('nan')) * 1e3:8.3f} | {floor:4.2g}x"
            f" | {speedup(times, 'numba', 'peer', floor):12} | {speedup(times, 'cython', 'peer'):7}"
            f" | {speedup(times, 'cython', 'numba', CYTHON_FLOOR):11} |"
        )
