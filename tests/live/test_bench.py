import importlib
from pathlib import Path


def test_a_rise_of_over_two_percent_is_a_regression(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2])
    check = importlib.import_module("bench.check")
    recorded = {("a", "m4"): 1000, ("b", "m4"): 1000, ("c", "m4"): 1000}
    measured = {("a", "m4"): 1020, ("b", "m4"): 1021, ("c", "m4"): 500, ("new", "m4"): 1}
    assert check.regressions(recorded, measured) == [("b", "m4"), ("new", "m4")]
