"""Every PyTorch operator against live PyTorch: in float, in integers, and on the simulated M55."""

import pytest
import torch
from torch_cases import GROUPS, make_inputs
from torch_harness import SEEN_RANGES, Cases, Model, randomized

# A function that jumps turns the rounding of its input into whole steps of error.
JUMPS = dict.fromkeys(["floor", "ceil", "round", "trunc", "sign", "rounded_div"], 15)


def export(thimble, group, **options):
    torch.manual_seed(0)
    inputs = make_inputs()
    cases = randomized(Cases(GROUPS[group]()))
    return Model(
        thimble, cases, [inputs[name] for name in cases.inputs], flags=SEEN_RANGES, **options
    )


@pytest.mark.parametrize("group", GROUPS)
def test_operators(thimble, group):
    model = export(thimble, group)
    model.check_float().check_integer(exceptions=JUMPS)
    model.decomposed().check_float().check_integer(exceptions=JUMPS, targets=())
