"""The quantizer's promises on the committed digits models, through the command line."""

import json
from pathlib import Path

import pytest

DIGITS = Path(__file__).parents[2] / "examples/digits"


def validate(thimble, model, *options):
    data = ["--calib", DIGITS / "calibration.npy", "--input", DIGITS / "test.npy"]
    data += ["--labels", DIGITS / "labels.npy"]
    return json.loads(thimble("validate", DIGITS / f"{model}.pt2", *data, "--json", *options))


@pytest.mark.parametrize("model", ["cnn", "transformer", "lstm", "gru"])
def test_digits_stay_within_a_point_of_float(thimble, model):
    result = validate(thimble, model, "--target", "cortex-m55")
    assert result["bytes_equal"]
    assert result["accuracy"]["float"] > 0.95
    assert result["accuracy"]["device"] >= result["accuracy"]["float"] - 0.01


def test_min_sqnr_holds_on_held_out_digits(thimble):
    result = validate(thimble, "cnn", "--target", "cortex-m4", "--min-sqnr", "42")
    assert result["bytes_equal"]
    assert result["outputs"][0]["device_sqnr_db"] >= 42
