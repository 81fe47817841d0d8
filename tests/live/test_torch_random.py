"""Seeded random models against live PyTorch, as imported and after the passes.

The operator tests take one operator at a time. These chain them, so that the passes meet layouts,
views, paddings and norms in orders that nobody thought of. THIMBLE_TORCH_SEEDS=10:200 runs more.
"""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_harness import Cases, Model, randomized

SEEDS = range(*map(int, os.environ.get("THIMBLE_TORCH_SEEDS", "0:4").split(":")))
MODELS_PER_EXPORT = 8
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 13]
POINTWISE = [F.relu, F.relu6, F.silu, F.gelu, F.hardswish, torch.tanh, torch.sigmoid, torch.neg]


# Each of these is given a tensor, and returns a layer for it. PyTorch may refuse the pair.


def convolution(r, x):
    axes, channels = x.dim() - 2, x.shape[1]
    groups = r.choice([1, 1, *(g for g in range(2, channels + 1) if channels % g == 0)])

    def each(*choices):
        return [r.choice(choices) for _ in range(axes)]

    shape = (channels, groups * r.randint(1, 3), each(1, 1, 2, 3, 3), each(1, 1, 2), each(0, 1, 2))
    options = {"groups": groups, "bias": r.random() < 0.7, "dilation": each(1, 1, 2)}
    if r.random() < 0.2:
        return getattr(nn, f"ConvTranspose{axes}d")(*shape, each(0, 0, 1), **options)
    mode = r.choice(["zeros", "zeros", "zeros", "reflect", "replicate"])
    return getattr(nn, f"Conv{axes}d")(*shape, padding_mode=mode, **options)


def pool(r, x):
    axes, size = x.dim() - 2, r.randint(1, 3)
    window = (size, r.randint(1, 2), r.randint(0, size // 2))
    kind = r.choice(["MaxPool", "AvgPool", "AdaptiveAvgPool"])
    if kind == "AdaptiveAvgPool":
        return getattr(nn, f"{kind}{axes}d")(size)
    options = {"count_include_pad": r.random() < 0.5} if kind == "AvgPool" else {}
    return getattr(nn, f"{kind}{axes}d")(*window, ceil_mode=r.random() < 0.5, **options)


def norm(r, x):
    if r.random() < 0.6:
        return (nn.BatchNorm2d if x.dim() == 4 else nn.BatchNorm1d)(x.shape[1])
    # A wide epsilon keeps equal inputs, as after a ReLU, from magnifying rounding errors.
    norms = [nn.LayerNorm(x.shape[-1], 0.1), nn.RMSNorm(x.shape[-1], 0.1)]
    return r.choice([*norms, nn.GroupNorm(1, x.shape[1], 0.1)])


def linear(r, x):
    return nn.Linear(x.shape[-1], r.choice(SIZES), bias=r.random() < 0.7)


def pointwise(r, x):
    return r.choice([*POINTWISE, lambda x: x.clamp(-0.5, 0.75), lambda x: 1.5 - x / 3])


def with_constant(r, x):
    constant = torch.randn([r.choice([1, 1, extent]) for extent in x.shape])
    function = r.choice([torch.add, torch.mul, torch.sub, torch.maximum])
    return r.choice([lambda x: function(x, constant), lambda x: function(constant, x)])


def along_an_axis(r, x):
    axis, keep = r.randrange(x.dim()), r.random() < 0.7
    start, step = r.randrange(x.shape[axis]), r.randint(1, 2)
    indices = torch.randint(x.shape[axis], [r.choice(SIZES)])
    return r.choice(
        [
            lambda x: x.mean(axis, keep),
            lambda x: x.amax(axis, keep),
            lambda x: x.softmax(axis),
            lambda x: x.flip(axis),
            lambda x: x.roll(start, axis),
            lambda x: x.select(axis, start),
            lambda x: x.index_select(axis, indices),
            lambda x: x[(slice(None),) * axis + (slice(start, None, step),)],
        ]
    )


def view(r, x):
    order, axis = r.sample(range(x.dim()), x.dim()), r.randrange(x.dim())
    return r.choice(
        [
            lambda x: x.permute(order),
            lambda x: x.permute(order),
            lambda x: x.flatten(axis, axis + 1),
            lambda x: x.unflatten(axis, (2, -1)),
            lambda x: x.unsqueeze(axis),
        ]
    )


def enlarge(r, x):
    pads, value = [r.randint(0, 2) for _ in range(r.choice([2, 4]))], r.choice([0, 0, 0.5])
    mode = r.choice(["nearest", "bilinear"])
    if r.random() < 0.7:
        return lambda x: F.pad(x, pads, value=value)
    return lambda x: F.interpolate(x, scale_factor=2, mode=mode)


def join(r, x):
    """A layer of two tensors."""
    axis = r.randrange(x.dim())
    return r.choice(
        [
            torch.add,
            torch.mul,
            lambda x, y: torch.sub(x, y, alpha=2),
            lambda x, y: torch.cat([x, y], axis),
            lambda x, y: torch.cat([y, x], axis),
            lambda x, y: x @ y.transpose(-1, -2),
        ]
    )


MAKERS = [convolution, pool, norm, linear, pointwise, with_constant, along_an_axis, view, enlarge]


class RandomModel(nn.Module):
    def __init__(self, r, example):
        super().__init__()
        self.parts = nn.ModuleList()
        self.steps = []
        values, length = [example], r.randint(4, 10)
        while len(self.steps) < length:
            make = r.choice([*MAKERS, convolution, convolution, join, join, join])
            reads = [len(values) - 1 if r.random() < 0.85 else r.randrange(len(values))]
            reads += [r.randrange(len(values))] if make is join else []
            try:
                layer = make(r, values[reads[0]])
                layer = randomized(layer) if isinstance(layer, nn.Module) else layer
                result = layer(*(values[index] for index in reads))
            except (RuntimeError, ValueError, IndexError, AttributeError):
                continue
            if 2 <= result.dim() <= 4 and 1 < result.numel() < 3000 and 0.05 < result.std() < 5:
                values.append(result.detach())
                self.steps.append((layer, reads))
                self.parts.extend([layer] if isinstance(layer, nn.Module) else [])

    def forward(self, x):
        values = [x]
        for layer, reads in self.steps:
            values.append(layer(*(values[index] for index in reads)))
        read = {index for _, reads in self.steps for index in reads}
        return [value for index, value in enumerate(values) if index not in read]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_models(thimble, seed):
    r = random.Random(seed)
    torch.manual_seed(seed)
    inputs = {
        f"x{index}": torch.randn(2, r.choice([1, 1, 2]), *r.choices(SIZES[2:], k=r.choice([2, 3])))
        for index in range(MODELS_PER_EXPORT)
    }
    models = Cases({name: (RandomModel(r, x[0]), name) for name, x in inputs.items()}).eval()
    model = Model(thimble, models, [inputs[name] for name in models.inputs])
    (model.decomposed() if seed % 2 else model).check_float()
