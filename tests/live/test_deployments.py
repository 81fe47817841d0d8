"""Models of the kinds that have gone wrong for people on other toolchains, from end to end."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tflite_harness import VALID, Net
from torch import nn
from torch_harness import Cases, Function, Model, snr

CORES = ("cortex-m0plus", "cortex-m4", "cortex-m55")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def exported(thimble, module, *shapes, count=16, **options):
    return Model(thimble, module.eval(), [torch.randn(count, *s) for s in shapes], **options)


def compiled(model, *flags, target="cortex-m55"):
    return model.thimble.compile(model.path, "--calib", model.data, *flags, target=target)


def profile(thimble, folder, *flags):
    return json.loads(thimble("profile", folder, "--json", *flags))


def perceptron(*widths):
    layers = [nn.Linear(*pair) for pair in zip(widths, widths[1:], strict=False)]
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]


@pytest.mark.parametrize("target", ["host", *CORES])
def test_a_rescale_rounds_twice(thimble, target):
    """A quarter of 5 and of -6 would be 1 and -1 if it were rounded once."""
    net = Net()
    x, y = net.tensor((1, 1, 2, 1), "int8", 1), net.tensor((1, 1, 2, 1), "int8", 4)
    weights = net.tensor((1, 1, 1, 1), "int8", 1, data=[1])
    net.graph.inputs.append(x.index)
    net.output(net.op("CONV_2D", [x, weights], y, "Conv2D", padding=VALID, strideH=1, strideW=1))
    folder, _ = thimble.compile(net.save(thimble), target=target)
    data = {"x": np.int8([5, -6]).reshape(1, *x.shape)}
    assert thimble.run(folder, data, "--raw")[0].ravel().tolist() == [2, -2]


def test_awkward_layers_are_right_on_every_core(thimble):
    biased = nn.Linear(64, 4)
    biased.weight.data /= 100
    biased.bias.data = torch.tensor([9.0, -7.0, 3.0, 20.0])
    oblong = [nn.Conv2d(4, 3, (5, 3)), nn.Flatten(), perceptron(72, 9, 5)]
    sensor = [nn.Conv1d(3, 8, 5), nn.MaxPool1d(4), nn.Flatten(), nn.Linear(248, 4)]
    cases = Cases(
        {
            "bias_far_above_the_products": (biased, "features"),
            "grouped_without_bias": (nn.Conv2d(4, 6, 3, groups=2, bias=False), "image"),
            "wide_depthwise": (nn.Conv2d(128, 128, 3, groups=128, bias=False), "wide"),
            "oblong_kernel": (nn.Sequential(*oblong), "image"),
            "one_row_with_a_long_stride": (nn.Conv2d(4, 4, (1, 5), (1, 4), (0, 2)), "rows"),
            "transposed_with_gaps": (nn.ConvTranspose2d(4, 4, 1, (1, 2)), "rows"),
            "sensor": (nn.Sequential(*sensor), "signal"),
        }
    )
    shapes = {"features": (1, 64), "image": (1, 4, 8, 8), "wide": (1, 128, 4, 4)}
    shapes |= {"signal": (1, 3, 128), "rows": (2, 4, 1, 9)}
    exported(thimble, cases, *(shapes[name] for name in cases.inputs)).check_integer(targets=CORES)


def test_each_row_of_weights_has_its_own_scale(thimble):
    """The second layer magnifies the faint rows again, and with them any coarse rounding."""
    first, second = nn.Linear(16, 4, bias=False), nn.Linear(4, 4, bias=False)
    gains = torch.tensor([1, 0.01, 1, 0.01])
    first.weight.data *= gains[:, None]
    second.weight.data = torch.diag(1 / gains)
    model = exported(thimble, nn.Sequential(first, nn.ReLU(), second), (1, 16), count=64)
    (outputs,) = thimble.evaluate(model.path, model.data, "--calib", model.data, "--int16", "*")
    for row in range(4):
        assert snr(model.expected[0][..., row], outputs[..., row]) > 35, row


def test_every_spelling_of_an_activation_gives_the_same_layers(thimble):
    first, second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 4, 1)
    results = []
    for silu in (nn.SiLU(), nn.SiLU(inplace=True), Function(lambda x: x * torch.sigmoid(x))):
        torch.manual_seed(1)
        model = exported(thimble, nn.Sequential(first, silu, second), (1, 3, 6, 6))
        layers = [layer["op"] for layer in compiled(model)[1]["layers"]]
        results.append((layers, thimble.evaluate(model.path, model.data, "--calib", model.data)))
        assert results[-1][0] == results[0][0]
        assert snr(results[0][1][0], results[-1][1][0]) > 40


def test_a_wide_first_layer_fits_a_budget_below_its_own_output(thimble):
    layers = nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1, groups=32)
    model = exported(thimble, nn.Sequential(*layers), (1, 3, 96, 96), count=1)
    too_little = ("-o", thimble.path(), "--target=host", "--calib", model.data, "--ram", "20K")
    assert "--io-layout nhwc" in thimble.refusal("compile", model.path, *too_little)
    folder, report = compiled(model, "--ram", "200K")
    assert report["arena_bytes"] <= 200 * 1024 < 96 * 96 * 32
    reference = thimble.evaluate(model.path, model.data, "--calib", model.data)
    np.testing.assert_equal(thimble.run(folder, model.data, "--check-bounds"), reference)


class Stepper(nn.Module):
    """A recurrent layer that takes one step a run."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.register_buffer("state", torch.zeros(2, 1, 1, layer.hidden_size))

    def forward(self, x):
        if isinstance(self.layer, nn.GRU):
            y, state = self.layer(x, self.state[0])
        else:
            y, state = self.layer(x, (self.state[0], self.state[1]))
            state = torch.stack(state)
        self.state.copy_(state)
        return y


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_a_recurrent_layer_is_one_loop_and_also_runs_step_by_step(thimble, kind):
    layer = kind(8, 16).requires_grad_(False)
    steps = torch.randn(50, 1, 1, 8)
    whole = Model(
        thimble, layer.eval(), [torch.stack([steps[:, 0], -steps[:, 0], steps[:, 0] / 2])]
    )
    assert len(whole.check_integer().report["layers"]) < 10
    stepwise = Model(thimble, Stepper(layer).eval(), [steps]).check_integer()
    np.testing.assert_allclose(stepwise.expected[0][:, 0], whole.expected[0][0], atol=1e-5)


def test_sixteen_bits_keep_the_faint_end_of_a_wide_range(thimble):
    regressor = perceptron(8, 16, 16, 2)
    for layer in regressor[::2]:
        layer.bias.data.zero_()
    inputs = torch.randn(96, 1, 8) * torch.logspace(-3, 0, 96)[:, None, None]
    model = Model(thimble, regressor.eval(), [inputs])

    def faint_snr(*flags):
        folder, _ = compiled(model, *flags)
        return snr(model.expected[0][:16], thimble.run(folder, model.data)[0][:16])

    assert faint_snr() < 10
    assert faint_snr("--int16", "*") > 25


@pytest.mark.parametrize("target", [*CORES, "cortex-m33"])
def test_a_lone_sum_takes_little_flash_and_stack(thimble, target):
    model = exported(thimble, Function(torch.add), (1, 40), (1, 40)).check_integer(targets=[target])
    folder, report = compiled(model, target=target)
    figures = profile(thimble, folder)
    assert figures["code_bytes"] + figures["constant_bytes"] < 1024
    assert figures["stack_bytes"] <= min(256, report["stack_bound_bytes"])


def test_a_tiny_perceptron_is_tiny_after_linking(thimble):
    folder, report = compiled(exported(thimble, perceptron(1, 16, 16, 1), (1, 1)), target=CORES[1])
    figures = profile(thimble, folder)
    assert figures["code_bytes"] < 3072
    assert report["weight_bytes"] <= figures["constant_bytes"] < report["weight_bytes"] + 256


@pytest.mark.parametrize("target", CORES)
def test_speed_barely_depends_on_the_users_flags(thimble, target):
    folder, _ = compiled(exported(thimble, perceptron(128, 128, 64, 10), (1, 128)), target=target)
    counts = [
        profile(thimble, folder, f"--cflags={flags}")["instructions"]
        for flags in ("-O2", "-O0", "-Os -fno-builtin")
    ]
    assert max(counts) < 1.25 * counts[0]


def test_moving_data_costs_little_beside_the_convolutions(thimble):
    module = nn.Sequential(
        nn.Conv2d(16, 16, 3, padding=1),
        Function(lambda x: F.relu(x).permute(0, 1, 3, 2)[:, :, ::2, 4:]),
        nn.ConvTranspose2d(16, 16, 2, 2),
    )
    model = exported(thimble, module, (1, 16, 32, 32), count=2, flags=("--io-layout", "nhwc"))
    folder, report = compiled(model, *model.flags)
    figures = profile(thimble, folder)
    layers = zip(report["layers"], figures["layers"], strict=True)
    moving = sum(cost["instructions"] for layer, cost in layers if layer["macs"] == 0)
    assert moving < figures["instructions"] / 20
