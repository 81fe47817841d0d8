"""A case for every PyTorch operator that Thimble maps, in groups that export as one model each."""

import math

import torch
import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed operators
import torch.nn.functional as F
from torch import nn

SAMPLES = 8


def make_inputs():
    def normal(*shape):
        return torch.randn(SAMPLES, *shape)

    def integers(low, high, *shape):
        return torch.randint(low, high, (SAMPLES, *shape))

    lengths = integers(3, 8, 2, 1)
    return {
        "x": normal(2, 4, 6, 5),
        "y": normal(2, 4, 6, 5),
        "positive": torch.rand(SAMPLES, 2, 4, 6, 5) * 2 + 0.5,
        "unit": torch.rand(SAMPLES, 2, 4, 6, 5) * 0.8 + 0.1,
        "channel": normal(1, 4, 1, 1),
        "image": normal(1, 4, 11, 9),
        "signal": normal(2, 4, 13),
        "steps": normal(3, 2, 4),
        "vector": normal(5),
        "matrix": normal(6, 5),
        "square": normal(5, 5),
        "batch": normal(4, 5, 3),
        "tokens": normal(2, 7, 16),
        "memory": normal(2, 5, 16),
        "q": normal(2, 4, 7, 8),
        "k": normal(2, 4, 7, 8),
        "v": normal(2, 4, 7, 8),
        "padding": torch.arange(7) >= lengths,
        "mask": torch.rand(SAMPLES, 2, 1, 6, 5) < 0.5,
        "other_mask": torch.rand(SAMPLES, 6, 5) < 0.5,
        "ids": integers(0, 5, 2, 3),
        "signed": integers(-5, 5, 2, 3),
        "order": torch.rand(SAMPLES, 4).argsort()[:, :3],
        "picks": integers(0, 5, 2, 4, 6, 2),
    }


class With(nn.Module):
    """A function that is given some modules or parameters ahead of its inputs."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def activations():
    def by_name(names, read):
        functions = {name: getattr(F, name, None) or getattr(torch, name) for name in names.split()}
        return {name: (With(function), read) for name, function in functions.items()}

    return {
        **by_name("relu relu6 hardtanh sigmoid tanh silu gelu hardswish hardsigmoid", "x"),
        **by_name("leaky_relu elu selu celu softplus softsign mish logsigmoid rrelu", "x"),
        **by_name("tanhshrink softshrink abs neg sin cos erf erfc square nan_to_num", "x"),
        **by_name("floor ceil round trunc sign", "x"),
        **by_name(
            "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal sinh cosh", "positive"
        ),
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "leaky_slope": lambda x: F.leaky_relu(x, 0.3),
        "elu_alpha": lambda x: F.elu(x, 0.4) + F.celu(x, 2.0),
        "softplus_threshold": lambda x: F.softplus(x, 2.0, 3.0),
        "hardtanh_bounds": lambda x: F.hardtanh(x, -0.5, 2.0),
        "hardshrink": lambda x: F.hardshrink(x, 0.3),
        "threshold": lambda x: F.threshold(x, 0.2, -0.1),
        "clamp": lambda x: (x.clamp(-1, 0.5), x.clamp(max=1), x.clamp_min(-1), x.clamp_max(1)),
        "round_decimals": lambda x: x.round(decimals=1),
        "tan": lambda unit: unit.tan(),
        "logit": lambda unit: (unit.logit(), unit.logit(0.2)),
        "pow": lambda positive: (positive**2, positive**-0.5, positive**3, 2**positive),
        "chain": lambda x: x * torch.sigmoid(1.702 * x) + 0.1 * x.abs().sqrt(),
        "choice": lambda x: torch.where(x.abs() <= 1, x * x / 2, x.abs() - 0.5),
        "in_place": lambda x: (F.silu(x * 2, inplace=True), F.hardswish(x + 1, inplace=True)),
        "glu": lambda x: F.glu(x, 1),
        "prelu": (nn.PReLU(4), "x"),
        "prelu_one": (nn.PReLU(), "x"),
    }


def arithmetic():
    return {
        "add": lambda x, y: (x + y, torch.add(x, y, alpha=2), torch.add(x, y, alpha=-0.3)),
        "sub": lambda x, y: (x - y, torch.sub(x, y, alpha=0.5), torch.rsub(x, y, alpha=3)),
        "mul": lambda x, y: x * y,
        "div": lambda x, positive: (x / positive, 2 / positive),
        "scalars": lambda x: (x + 1, 1 - x, x * -2.5, x / 4, torch.rsub(x, 2, alpha=3)),
        "per_channel": lambda x, channel: (x + channel, channel - x, channel * x),
        "broadcast": lambda channel, matrix, vector: (channel + matrix, vector * channel),
        "broadcast_div": lambda matrix, positive: matrix / positive[:, :, :1],
        "constant": (With(lambda w, x: (x + w, w * x, w - x), torch.randn(6, 1)), "x"),
        "extremes": lambda x, matrix: (torch.maximum(x, matrix), torch.min(x, matrix)),
        "clamp_tensors": lambda x, positive: x.clamp(-positive, positive),
        "addcmul": lambda x, y, positive: x.addcmul(y, positive, value=0.5),
        "addcdiv": lambda x, y, positive: x.addcdiv(y, positive, value=2),
        "lerp": lambda x, y, unit: (x.lerp(y, 0.25), x.lerp(y, unit)),
        "rounded_div": lambda x: (x // 0.5, torch.div(x, 0.5, rounding_mode="trunc")),
        "residual": lambda x, y: (x * 2).add_(y).relu_(),
        "compare": lambda x, y: (x < y, x <= y, x > y, x >= y),
        "compare_scalar": lambda x: (x < 0.3, x <= -1, x > 0, x >= 1, x.relu() == 0, x.relu() != 0),
        "compare_integers": lambda ids, signed: (ids == signed, ids != 2, signed < 0.5),
        "logic": lambda mask, other_mask: (
            mask & other_mask,
            mask | other_mask,
            ~mask ^ other_mask,
        ),
        "logical": lambda mask, ids: (
            torch.logical_not(ids),
            torch.logical_and(mask, mask.flip(0)),
            torch.logical_or(mask, mask.flip(0)),
            torch.logical_xor(mask, mask.flip(0)),
            mask.clone().logical_not_(),
            mask + mask.flip(0),
        ),
        "where": lambda mask, x, matrix: (torch.where(mask, x, matrix), torch.where(mask, x, 0.5)),
        "where_scalars": lambda mask: torch.where(mask, 1.0, -2.0),
        "where_computed": lambda x, y: torch.where(x > y, x, y * 0.9 + x * 0.1),
        "masked_fill": lambda x, mask: x.masked_fill(mask, -1.5),
        "mask_product": lambda x, mask: x * mask,
        "narrow_and_wide": lambda x, y: torch.cat([x * 0.01, y * 10], 1)[:, :4] * 100,
        "integers": lambda ids, signed: (
            ids + signed * 2,
            -signed,
            signed.abs(),
            signed.clamp(-1, 2),
        ),
        "integer_division": lambda signed: (signed // 3, signed % 3, signed % -3, signed.fmod(3)),
        "casts": lambda ids, mask, x: (
            ids.float() / 4,
            mask.long(),
            ids.bool(),
            x.double().float(),
        ),
        "type_as": lambda mask, x: mask.type_as(x) + x,
    }


def write_through_views(x, y):
    z = x.clone()
    column, turned = z[..., 0], z.transpose(1, 2)
    z[:, 1:3].mul_(2)
    z[0, :, ::2] = y[1, :, 1::2]
    turned[:, 1] += 1
    z.view(2, -1)[:, 7:20].relu_()
    z.permute(3, 2, 1, 0).sub_(0.5)
    z.chunk(2, 1)[1][1, 0].zero_()
    z.diagonal(0, 2, 3).fill_(1.0)
    return z, column, turned


def write_to_copies(x):
    z = x + 1
    z.transpose(1, 2).reshape(2, -1).zero_()
    z.transpose(1, 2).contiguous().zero_()
    z.to(torch.float64).zero_()
    z.flatten(2)[..., :3].neg_()
    z.to(torch.float32)[0].mul_(0.5)
    return z


def fill_a_buffer(x, y):
    z = x.new_zeros(2, 8, 6, 5)
    z[:, :4] = x
    z[:, 6:].copy_(y[:1, :2])
    return z


def views():
    return {
        "reshape": lambda x: (
            x.view(8, -1),
            x.reshape(-1),
            x.flatten(1, 2),
            x.unflatten(1, (2, 2)),
        ),
        "view_as": lambda x, y: x.flatten().view_as(y),
        "squeeze": lambda channel: (channel.squeeze(), channel.squeeze(0), channel.squeeze((2, 3))),
        "squeeze_in_place": lambda channel: (channel * 2).squeeze_(0).unsqueeze_(-1),
        "unsqueeze": lambda x: x[:, None, ..., None],
        "permute": lambda x: (x.permute(3, 0, 2, 1), x.transpose(-1, 1), x.mT, x.movedim(1, -1)),
        "swap": lambda x, matrix: (
            x.swapaxes(0, 2),
            matrix.t(),
            matrix.T,
            x.movedim((0, 1), (3, 0)),
        ),
        "rank_six": lambda x: x.view(2, 2, 2, 3, 2, 5).permute(5, 3, 1, 0, 4, 2),
        "copies": lambda x: (x.clone(), x.detach(), F.dropout(x, 0.5, False), x.mT.contiguous()),
        "dropout2d": (nn.Dropout2d(), "x"),
        "slice": lambda x: (x[:, 1:3], x[..., ::2], x[:, :, -4:-1, 1:100], x.narrow(2, -3, 2)),
        "select": lambda x: (x[1], x[:, -1, 2], x[0, 1, 2, 3]),
        "split": lambda x: (x.split(4, 2), x.split([1, 3], 1), x.chunk(2, -1), x.unbind(0)),
        "tensor_split": lambda x: (x.tensor_split(3, 3), x.tensor_split([1, 4], 2)),
        "expand": lambda channel, x: (channel.expand(2, -1, 3, 2), channel.expand_as(x)),
        "broadcast_tensors": lambda channel, vector: torch.broadcast_tensors(channel, vector),
        "unfold": lambda x: x.unfold(2, 3, 2),
        "diagonal": lambda x: (x.diagonal(1, 2, 3), x.diagonal(-1, 3, 1)),
        "as_strided": lambda matrix: (matrix * 1.5).as_strided((3, 4), (2, 5), 3),
        "as_strided_turned": lambda matrix: (matrix * 1.5).t().as_strided((4, 4), (5, 1)),
        "write_through_views": write_through_views,
        "write_to_copies": write_to_copies,
        "fill_a_buffer": fill_a_buffer,
        "scatter_views": lambda x, y: (
            x.slice_scatter(y[:, :2], 1, 1, 3),
            x.select_scatter(y[0], 0, 1),
        ),
    }


def assign(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def movement():
    every = slice(None)
    return {
        "cat": lambda x, y: (torch.cat([x, y, x], 1), torch.concat([x, y], -1)),
        "cat_empty": lambda x: torch.cat([x[:, :0], x], 1),
        "stack": lambda x, y: (torch.stack([x, y], 2), torch.stack([x, y], -1)),
        "stack_by_name": lambda vector: (torch.hstack([vector] * 2), torch.vstack([vector] * 2)),
        "flip": lambda x: x.flip(1, -1),
        "roll": lambda x: (x.roll((2, -1), (2, 3)), x.roll(7)),
        "repeat": lambda matrix: (matrix.repeat(2, 1, 3), matrix.tile(2)),
        "repeat_interleave": lambda matrix: (
            matrix.repeat_interleave(2, 0),
            matrix.repeat_interleave(3),
        ),
        "pixel_shuffle": lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[..., :4], 2)),
        "channel_shuffle": (nn.ChannelShuffle(2), "x"),
        "im2col": lambda image: F.unfold(image, (3, 2), dilation=(1, 2), padding=1, stride=2),
        "triangles": lambda x: (x.triu(1), x.tril(-1)),
        "pad": lambda x: (F.pad(x, (1, 2)), F.pad(x, (0, 1, 2, 0, 1, 1, 1, 0), value=0.7)),
        "pad_rank_five": lambda x: F.pad(x[None], (1, 0, 0, 1, 0, 0, 0, 0, 1, 1)),
        "pad_negative": lambda x: F.pad(x, (-1, 2, 1, -2)),
        "pad_modes": lambda x: [
            F.pad(x, (2, 1, 0, 3), m) for m in ("reflect", "replicate", "circular")
        ],
        "pad_1d": lambda signal: [
            F.pad(signal, (3, 2), m) for m in ("reflect", "replicate", "circular")
        ],
        "pad_reflect_negative": lambda signal: F.pad(signal, (-2, 3), "reflect"),
        "index": lambda x, ids: (x[..., ids], x[:, :, ids], x[:, [3, 0]]),
        "index_negative": lambda x, signed: x[..., signed],
        "index_pair": lambda x, ids, signed: (x[:, :, ids, signed], x[:, ids % 4, :, signed]),
        "index_select": lambda x, order: x.index_select(1, order),
        "gather": lambda x, picks: (x.gather(3, picks), x.take_along_dim(picks[:1], 3)),
        "index_put": lambda x, y, order: assign(x, (every, order), y[:, :3]),
        "index_put_pair": lambda x, order: assign(x, (every, order, every, order), 1.0),
        "index_put_constant": lambda x, y: assign(x, (every, [3, 0, 1]), y[:, 1:]),
        "index_put_mask": lambda x, mask: assign(x, mask[:, 0, :4, 0], 0.25),
        "index_copy": lambda x, y, order: (
            x.index_copy(1, order, y[:, :3]),
            x.index_fill(2, order, 1),
        ),
        "scatter": lambda x, y, picks: (x.scatter(3, picks[..., :1], y), x.scatter(3, picks, 2.0)),
        "embedding": (nn.Embedding(5, 12, padding_idx=0), "ids"),
        "one_hot": lambda ids: F.one_hot(ids, 5),
        "literals": lambda vector: (
            vector * torch.tensor([1.0, 2, -1, 0.5, 1]) + torch.arange(5) / 4
        ),
        "filled": lambda matrix: matrix + torch.ones_like(matrix) * torch.full((5,), 0.5),
        "ramps": lambda square: square + torch.eye(5) + torch.linspace(-1, 1, 5),
        "meshgrid": lambda matrix, vector: torch.meshgrid(matrix[:, 0], vector, indexing="xy"),
        "sinusoids": lambda matrix: (
            matrix + torch.sin(torch.arange(6.0)[:, None] / 100 ** (torch.arange(0, 10, 2) / 10))
        ),
    }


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
        "resize_one_axis": lambda image: F.interpolate(
            image, scale_factor=(1.05, 2), mode="bilinear"
        ),
    }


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
    }


def products():
    def weights(function, *shape):
        return With(function, torch.randn(*shape))

    return {
        "linear": (nn.Linear(5, 7), "x"),
        "linear_vector": (nn.Linear(5, 3, bias=False), "vector"),
        "linear_computed": lambda x, matrix: F.linear(x, matrix, matrix[:, 0]),
        "linear_chunk": (weights(lambda w, x: F.linear(x, w.chunk(3)[1]), 12, 5), "x"),
        "bmm": lambda x, batch: torch.bmm(x[0], batch),
        "bmm_constant": (weights(lambda w, x: torch.bmm(x[0], w), 4, 5, 9), "x"),
        "constant_right": (weights(lambda w, x: x @ w, 5, 9), "x"),
        "constant_left": (weights(lambda w, x: w @ x, 3, 6), "x"),
        "transposed": lambda q, k: q @ k.transpose(-1, -2),
        "rank_two": lambda matrix, square: (matrix @ square, torch.mm(square, matrix.T)),
        "rank_one": lambda vector, x, batch: (x @ vector, vector @ batch, vector @ vector),
        "vectors": lambda vector, matrix: (
            matrix.mv(vector),
            vector.dot(vector),
            vector.outer(vector),
        ),
        "broadcast": lambda x, batch, square: (x @ batch, x[:, :1] @ batch, x @ square),
        "addmm": lambda vector, matrix, square: torch.addmm(
            vector, matrix, square, beta=2, alpha=0.5
        ),
        "addmv": lambda vector, square: torch.addmv(vector, square, vector),
        "baddbmm": lambda x, batch: torch.baddbmm(x[1, ..., :3], x[0], batch, alpha=-1),
        "einsum": lambda q, k: torch.einsum("bhid,bhjd->bihj", q, k),
        "einsum_constant": (weights(lambda w, x: torch.einsum("bchw,oc->bohw", x, w), 3, 4), "x"),
        "einsum_implicit": lambda x, square: torch.einsum("...i,ij", x, square),
        "einsum_one": lambda x: torch.einsum("abcd->db", x),
        "tensordot": lambda x, batch: torch.tensordot(x, batch, ([1, 3], [0, 1])),
        "bilinear": (
            With(lambda f, matrix: f(matrix, matrix.flip(0)), nn.Bilinear(5, 5, 4)),
            "matrix",
        ),
    }


def attention():
    sdpa = F.scaled_dot_product_attention

    def by_hand(q, k, v, mask):
        return mask(q @ k.transpose(-1, -2) / math.sqrt(8)).softmax(-1) @ v

    def future():
        return torch.ones(7, 7, dtype=torch.bool).triu(1)

    def heads(function, *reads, **options):
        return With(function, nn.MultiheadAttention(16, 2, batch_first=True, **options)), *reads

    def encoder(function, *reads, **options):
        return With(function, nn.TransformerEncoderLayer(16, 2, 32, **options)), *reads

    return {
        "sdpa": lambda q, k, v: sdpa(q, k, v),
        "sdpa_causal": lambda q, k, v: sdpa(q, k, v, is_causal=True, scale=0.2),
        "sdpa_mask": lambda q, k, v, padding: sdpa(q, k, v, ~padding[:, None, None] & ~future()),
        "sdpa_bias": lambda q, k, v: sdpa(q, k, v, q[0, 0, :, :7]),
        "sdpa_additive": lambda q, k, v: sdpa(q, k, v, torch.full((7, 7), -math.inf).triu(1)),
        "sdpa_grouped": lambda q, k, v: sdpa(q, k[:, :2], v[:, :2], enable_gqa=True),
        "filled": lambda q, k, v: by_hand(q, k, v, lambda s: s.masked_fill(future(), -math.inf)),
        "filled_at_run_time": lambda q, k, v, padding: by_hand(
            q, k, v, lambda s: s.masked_fill(padding[:, None, None], -1e9)
        ),
        "added": lambda q, k, v: by_hand(q, k, v, lambda s: s + future() * -1e4),
        "added_at_run_time": lambda q, k, v, padding: by_hand(
            q, k, v, lambda s: s + (1.0 - (~padding)[:, None, None].float()) * -1e4
        ),
        "heads": heads(lambda m, t: m(t, t, t), "tokens"),
        "heads_cross": heads(lambda m, t, s: m(t, s, s, need_weights=False), "tokens", "memory"),
        "heads_masked": heads(
            lambda m, t, p: m(t, t, t, p, attn_mask=future())[0], "tokens", "padding"
        ),
        "heads_extra": heads(
            lambda m, t: m(t, t, t)[0], "tokens", add_bias_kv=True, add_zero_attn=True
        ),
        "encoder": encoder(lambda m, t: m(t), "tokens"),
        "encoder_masked": encoder(
            lambda m, t, p: m(t, future(), p),
            "tokens",
            "padding",
            batch_first=True,
            norm_first=True,
            activation="gelu",
        ),
        "decoder": (nn.TransformerDecoderLayer(16, 2, 32, batch_first=True), "tokens", "memory"),
    }


def recurrence():
    def from_state(layer, tokens, memory):
        h, c = memory[None, :, 0, :8].tanh(), memory[None, :, 1, :8]
        return layer(tokens, (h, c) if isinstance(layer, nn.LSTM) else h)

    return {
        "lstm": (nn.LSTM(16, 8), "tokens"),
        "lstm_deep": (nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True), "steps"),
        "lstm_bare": (nn.LSTM(5, 4, bias=False), "matrix"),
        "lstm_state": (With(from_state, nn.LSTM(16, 8, batch_first=True)), "tokens", "memory"),
        "lstm_cell": (nn.LSTMCell(5, 8), "matrix"),
        "gru": (nn.GRU(16, 8, bias=False), "tokens"),
        "gru_deep": (nn.GRU(4, 6, 2, dropout=0.5, bidirectional=True), "steps"),
        "gru_state": (With(from_state, nn.GRU(16, 8, batch_first=True)), "tokens", "memory"),
        "gru_cell": (nn.GRUCell(5, 8), "matrix"),
        "rnn": (nn.RNN(4, 6, bidirectional=True), "steps"),
        "rnn_relu": (nn.RNN(16, 8, nonlinearity="relu"), "tokens"),
        "rnn_cell": (nn.RNNCell(5, 8), "matrix"),
    }


def spellings():
    """Synonyms, and the operators that other versions of torch or other decompositions leave."""
    aten = torch.ops.aten
    coded = torch.ops.quantized_decomposed

    def each(names, *operands):
        return [getattr(aten, name)(*operands) for name in names.split()]

    def by_channel(matrix):
        weights = torch.linspace(-1, 1, 30).view(6, 5)
        grid = (torch.linspace(0.01, 0.02, 6), torch.arange(6).int(), 0, -128, 127)
        codes = coded.quantize_per_channel(weights, *grid, torch.int8)
        return (
            matrix + coded.dequantize_per_channel(codes, *grid, torch.int8),
            matrix + torch.fake_quantize_per_channel_affine(weights, *grid),
        )

    def unsigned(x):
        grid = (0.03, 120, 0, 255, torch.uint8)
        return coded.dequantize_per_tensor(coded.quantize_per_tensor(x, *grid).mT, *grid)

    def padded(x, dimensions):
        names = f"reflection_pad{dimensions}d replication_pad{dimensions}d"
        return each(names, x, [1, 2] * dimensions)

    def statistics():
        return torch.full((4,), 0.2), torch.full((4,), 2.0)

    return {
        "unary": lambda x: each("special_erf special_expit absolute negative positive ravel", x),
        "resolved": lambda x: each("resolve_conj resolve_neg", x),
        "sign": lambda x: each("sgn fix", x),
        "binary": lambda x, positive: each(
            "divide true_divide fmax fmin multiply subtract", x, positive
        ),
        "relations": lambda x: each("greater greater_equal less less_equal not_equal", x.relu(), 0),
        "finite": lambda x: each("isfinite isinf isnan", x),
        "clip": lambda x: x.clip(-1, 1),
        "prelu": lambda x, channel: aten._prelu_kernel(x, channel),
        "dropouts": lambda x: each("alpha_dropout feature_alpha_dropout", x, 0.5, False),
        "native_dropout": lambda x: aten.native_dropout(x, 0.5, False)[0],
        "axes": lambda x: each("moveaxis swapdims", x, 0, 2),
        "shapes": lambda x: each("broadcast_to _unsafe_view", x, [1, 2, 4, 6, 5]),
        "reshape_as": lambda x, y: x.flatten().reshape_as(y),
        "splits": lambda x: each("unsafe_chunk unsafe_split", x, 2, 1),
        "concatenate": lambda x, y: torch.concatenate([x, y]),
        "shuffle": lambda x: aten.native_channel_shuffle(x, 2),
        "pads": lambda x: (padded(x[0], 1), padded(x, 2), padded(x, 3)),
        "strided_scatter": lambda square, vector: square.as_strided_scatter(vector, (5,), (4,), 4),
        "unsafe_index": lambda x, order: (
            aten._unsafe_index(x, [None, order]),
            aten._unsafe_index_put(x, [None, order], x[:, :3]),
        ),
        "new": lambda x: (
            x + x.new_ones(5),
            x * x.new_full((5,), 2),
            x.new_empty(5).copy_(x[0, 0, 0]),
        ),
        "empty_like": lambda x: torch.empty_like(x).copy_(x),
        "matmul": lambda matrix, square: torch.linalg.matmul(matrix, square),
        "flash": lambda q, k, v: aten._scaled_dot_product_flash_attention_for_cpu(
            q, k, v, 0.0, True
        )[0],
        "safe_softmax": lambda x: aten._safe_softmax(x, -1),
        "norm": lambda x: (aten.norm(x, 3, [1]), *torch.std_mean(x, (2, 3))),
        "batch_norm": lambda x: aten.native_batch_norm(
            x, None, None, *statistics(), False, 0.1, 0.1
        )[0],
        "pool": lambda signal: F.max_pool1d(signal, 2, return_indices=True)[0],
        "exact1d": lambda signal: F.interpolate(signal, 20, mode="nearest-exact"),
        "relu_cell": (nn.RNNCell(5, 8, nonlinearity="relu"), "matrix"),
        "fake_quantize": lambda x: torch.fake_quantize_per_tensor_affine(x, 0.03, 3, -100, 127),
        "by_channel": by_channel,
        "unsigned": unsigned,
    }


GROUPS = {
    group.__name__: group
    for group in (
        activations,
        arithmetic,
        views,
        movement,
        convolutions,
        pools,
        reductions,
        products,
        attention,
        recurrence,
        spellings,
    )
}
