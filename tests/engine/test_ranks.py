"""`rank-depends-on-method` among more impls than can be tried pair by pair."""

import numpy as np
import simulation

from kbench.engine import ranks
from kbench.records.schema import Method


def marked(times):
    rng = np.random.default_rng(0)
    results = [
        simulation.result(simulation.processes(rng, time_us, 3, 15, noise=0.2), impl=impl, method=Method(name))
        for impl, own in times.items()
        for name, time_us in zip(("held", "graph"), own, strict=True)
    ]
    ranks.add_rank_findings(simulation.run(results))
    return {(each.impl, each.method.name): each.findings[0].message for each in results if each.findings}


def test_the_impls_that_change_places_are_found_without_trying_every_pair(monkeypatch):
    times = {f"k{number}": (20 * 1.05**number,) * 2 for number in range(150)}
    times |= {"late": (21 * 1.05**100.5, 21 * 1.05**90.5), "winner": (30, 10)}
    tried, original = [], ranks.clearly_faster
    monkeypatch.setattr(ranks, "clearly_faster", lambda *args: tried.append(args) or original(*args))
    found = marked(times)
    assert "but winner beats k0 by --method graph" in found["k0", "held"]
    assert {("late", "held"), ("k95", "graph")} <= found.keys()
    assert ("k50", "held") not in found
    tried.clear()
    assert not marked({f"k{number}": (100, 100) for number in range(150)})
    assert len(tried) < 4 * 150
    monkeypatch.setattr(ranks, "_ALL_PAIRS_UP_TO", 1000)
    assert marked(times).keys() == found.keys()
