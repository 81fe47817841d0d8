"""Reductions, softmax and norms."""

import math

import torch
import torch.nn.functional as F
from torch import nn


def reductions():
    return {
        "mean": lambda x: (x.mean((2, 3)), x.mean(1, keepdim=True), x.mean((0, 2)), x.mean()),
        "sum": lambda x: (x.sum(-1), x.sum((1, 3), keepdim=True), x.sum()),
        "amax": lambda x: (x.amax((1, 2)), x.amin(0), x.max(), x.min()),
        "max_dim": lambda x: (*x.max(1), *x.min(-1, keepdim=True)),
        "argmax": lambda x: (x.argmax(1), x.argmin(2, keepdim=True), x.argmax()),
        "any": lambda mask: (mask.any(-1), mask.all(0), mask.any(), mask.sum((2, 3))),
        "variance": lambda x: (x.var(-1), x.std((2, 3), correction=0), *torch.var_mean(x, (2, 3))),
        "norm": lambda x: [x.norm(p, 1) for p in (1, 2, math.inf)],
        "normalize": lambda x: F.normalize(x, dim=2),
        "cosine": lambda x, y: F.cosine_similarity(x, y, 2),
        "logsumexp": lambda x: x.logsumexp(2),
        "cumsum": lambda x, ids: (x.cumsum(2), ids.cumsum(1)),
        "softmax": lambda x: [x.softmax(axis) for axis in (0, 1, -1)],
        "log_softmax": lambda x: [x.log_softmax(axis) for axis in (1, -1)],
        "batch_norm": (nn.BatchNorm2d(4), "x"),
        "batch_norm_bare": (nn.BatchNorm1d(5, affine=False), "matrix"),
        "batch_statistics": (nn.BatchNorm2d(4, track_running_stats=False), "x"),
        "instance_norm": (nn.InstanceNorm2d(4, affine=True), "x"),
        "instance_norm_tracked": (nn.InstanceNorm1d(4, track_running_stats=True), "signal"),
        "group_norm": (nn.GroupNorm(2, 4), "x"),
        "layer_norm": (nn.LayerNorm(16), "tokens"),
        "layer_norm_axes": (nn.LayerNorm((6, 5), eps=0.1, bias=False), "x"),
        "layer_norm_computed": lambda x, vector: F.layer_norm(x, (5,), vector),
        "rms_norm": (nn.RMSNorm(16), "tokens"),
        "rms_norm_double": lambda tokens: F.rms_norm(tokens.double() * 1e-4, (16,)),
    }
