import pytest

from array_asr.evaluation import warm_up
from array_asr.frontend.scan import scan


def test_stages_reach_the_repairs_and_the_combiners(monkeypatch):
    """The context manager ignores the errors of its stages, so they are run directly."""
    results = []
    monkeypatch.setattr(
        warm_up, "scan", lambda *args, **kwargs: results.append(scan(*args, **kwargs)) or results[-1]
    )
    for run_stage in warm_up.STAGES:
        run_stage()
    plain, repaired = results
    assert plain.span
    assert plain.health.faults == (None, None, None)
    assert repaired.health.faults == ("overflowing", "clipped", None)


def test_one_job_runs_no_stage(monkeypatch):
    calls = []
    monkeypatch.setattr(warm_up, "STAGES", [lambda: calls.append(1)])
    with pytest.raises(KeyError), warm_up.warm_up_workers(1):
        raise KeyError
    assert not calls
