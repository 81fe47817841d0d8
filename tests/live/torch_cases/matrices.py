"""Products of matrices, and the layers built of them: attention and recurrence."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch_harness import With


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
