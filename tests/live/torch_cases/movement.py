"""Views, writes through them, copies and indexing."""

import torch
import torch.nn.functional as F
from torch import nn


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


def write_around_listed_views(matrix, vector):
    """These operators take a list of tensors, and give a view of each."""
    z, line = matrix + 1, vector + 1
    spread = torch.broadcast_tensors(z, line)[1]
    grid = torch.meshgrid(matrix[:, 0], line, indexing="ij")[1]
    torch.einsum("ij->ji", z)[1].mul_(2)
    torch.einsum("ij->j", z).zero_()  # a sum, and so no view
    line.neg_()
    return z, spread, grid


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
        "write_around_listed_views": write_around_listed_views,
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
