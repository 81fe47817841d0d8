"""Convolutions, pools and resizes."""

import torch.nn.functional as F
from torch import nn
from torch_harness import With


def convolutions():
    two = {
        "plain": nn.Conv2d(4, 6, 3),
        "strided": nn.Conv2d(4, 5, (5, 3), stride=(2, 1), padding=(2, 0), bias=False),
        "dilated": nn.Conv2d(4, 8, 3, padding=2, dilation=(2, 3)),
        "pointwise": nn.Conv2d(4, 7, 1),
        "grouped": nn.Conv2d(4, 6, 3, groups=2, bias=False),
        "depthwise": nn.Conv2d(4, 4, 3, stride=2, padding=1, groups=4),
        "multiplier": nn.Conv2d(4, 12, 3, groups=4),
        "same": nn.Conv2d(4, 4, (4, 3), padding="same", dilation=(1, 2)),
        "valid": nn.Conv2d(4, 4, 2, padding="valid"),
        "reflecting": nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"),
        "fused": nn.Sequential(
            nn.ZeroPad2d((0, 1, 1, 2)), nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU6(True)
        ),
        "transposed": nn.ConvTranspose2d(4, 4, 4, stride=2, padding=1),
        "transposed_odd": nn.ConvTranspose2d(4, 6, (3, 2), (3, 2), (0, 1), (2, 1), 2, dilation=2),
        "transposed_wide": nn.ConvTranspose2d(4, 3, 1, stride=(1, 2), bias=False),
        "into_linear": nn.Sequential(nn.Conv2d(4, 3, 3, 2), nn.Flatten(), nn.Linear(60, 9)),
    }
    one = {
        "conv1d": nn.Conv1d(4, 8, 5, stride=2, padding=2),
        "conv1d_same": nn.Conv1d(4, 4, 4, padding="same", dilation=3, groups=4),
        "conv1d_causal": nn.Sequential(
            nn.ConstantPad1d((4, 0), 0.0), nn.Conv1d(4, 6, 3, dilation=2), nn.BatchNorm1d(6)
        ),
        "transposed1d": nn.ConvTranspose1d(4, 2, 3, stride=2, padding=1, output_padding=1),
    }
    return {
        **{name: (module, "image") for name, module in two.items()},
        **{name: (module, "signal") for name, module in one.items()},
        "batch_of_two": (nn.Conv2d(4, 3, 3, padding=1), "x"),
        "unbatched": (With(lambda conv, x: conv(x[0]), nn.Conv2d(4, 3, 3)), "x"),
        "weight_norm": (nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 4, 3)), "signal"),
    }


def pools():
    def resized(x, mode, **options):
        return [
            F.interpolate(x, mode=mode, **target, **options)
            for target in ({"scale_factor": 2}, {"scale_factor": 1.7}, {"size": 7})
        ]

    return {
        "max": lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1)),
        "max_odd": lambda image: F.max_pool2d(image, (3, 2), (3, 2), 0, 2, ceil_mode=True),
        "average": lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 1, 1)),
        "average_ceil": lambda image: [
            F.avg_pool2d(image, (4, 3), 3, 1, True, counted) for counted in (False, True)
        ],
        "average_divisor": lambda image: F.avg_pool2d(image, 2, divisor_override=3),
        "pool_after_pad": lambda image: F.max_pool2d(F.pad(image, (1, 1, 1, 1)), 3, 2),
        "pool_unbatched": lambda x: F.max_pool2d(x[0], 2),
        "pool1d": lambda signal: (
            F.max_pool1d(signal, 2, ceil_mode=True),
            F.avg_pool1d(signal, 3, 2, 1),
        ),
        "global": lambda image: (F.adaptive_avg_pool2d(image, 1), F.adaptive_max_pool2d(image, 1)),
        "adaptive": lambda image: [F.adaptive_avg_pool2d(image, s) for s in ((4, 2), (None, 3))],
        "adaptive_max": lambda image: F.adaptive_max_pool2d(image, (3, 4)),
        "adaptive1d": lambda signal: (
            F.adaptive_avg_pool1d(signal, 5),
            F.adaptive_max_pool1d(signal, 4),
        ),
        "nearest": lambda image: resized(image, "nearest") + resized(image, "nearest-exact"),
        "bilinear": lambda image: resized(image, "bilinear"),
        "bilinear_corners": lambda image: resized(image, "bilinear", align_corners=True),
        "resize1d": lambda signal: resized(signal, "nearest") + resized(signal, "linear"),
        # Axes of 11, 9 and 13 keep or double their size, though the factors are not whole.
        "resize_nearly_whole": lambda image: [
            F.interpolate(image, scale_factor=(1.08, 2.1), mode=mode)
            for mode in ("bilinear", "nearest-exact")
        ],
        "resize1d_nearly_whole": lambda signal: [
            F.interpolate(signal, scale_factor=factor, mode=mode)
            for factor in (1.07, 2.07)
            for mode in ("nearest", "nearest-exact")
        ],
    }
