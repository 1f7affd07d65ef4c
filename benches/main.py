"""Runs the sections that are named, or all. `benches/run` starts it."""

import sys

import calls
import scale
import speed
import tree

SECTIONS = {
    "wake-ups": speed.wake_ups,
    "runs": speed.runs,
    "latency": speed.latency,
    "workers": speed.workers,
    "calls": calls.calls,
    "size": scale.size,
    "tree": tree.tree,
    "graph": scale.graph,
    # Last, since its Jobs keep the control plane busy.
    "jobs": scale.jobs,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"no section is called {', '.join(unknown)}; there are {', '.join(SECTIONS)}")
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
