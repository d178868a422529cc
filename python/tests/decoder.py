"""A small decoder with classes of its own, as remote code has. The files in stored/ name them."""

import torch
import torch.nn.functional as F
from torch import nn

WIDTH, HEAD = 32, 16


def turned(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def apply_rotary_pos_emb(q, k, cos, sin):
    cos, sin = cos[:, None], sin[:, None]
    return q * cos + turned(q) * sin, k * cos + turned(k) * sin


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(1 + torch.randn(width) / 4), 1e-6

    def forward(self, x):
        wide = x.float()
        wide = wide * (wide.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return self.weight * wide.to(x.dtype)


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("inv_freq", 100 ** -torch.linspace(0, 1, HEAD // 2), persistent=False)

    def forward(self, x, positions):
        angles = (positions[..., None] * self.inv_freq.float()).tile(2)
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in "qkvo")
        self.q_norm, self.k_norm = Norm(HEAD), Norm(HEAD)

    def forward(self, hidden_states, position_embeddings, attention_mask=None):
        heads = (*hidden_states.shape[:-1], -1, HEAD)
        q = self.q_norm(self.q(hidden_states).view(heads)).transpose(1, 2)
        k = self.k_norm(self.k(hidden_states).view(heads)).transpose(1, 2)
        v = self.v(hidden_states).view(heads).transpose(1, 2)
        cos, sin = position_embeddings
        q, k = apply_rotary_pos_emb(q, k, cos, sin)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.o(mixed.transpose(1, 2).flatten(2)), None


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.up = nn.Linear(WIDTH, 48), nn.Linear(WIDTH, 48)
        self.act, self.dropout, self.down = nn.SiLU(), nn.Dropout(0.0), nn.Linear(48, WIDTH)

    def forward(self, x):
        return self.down(self.dropout(self.act(self.first(x)) * self.up(x)))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.attention = Norm(WIDTH), Attention()
        self.after, self.mlp = Norm(WIDTH), MLP()

    def forward(self, x, tables=None):
        mixed, _ = self.attention(self.before(x), tables)
        x = x + mixed
        return x + self.mlp(self.after(x))


class Decoder(nn.Module):
    def __init__(self, layer=Layer):
        super().__init__()
        self.rotary, self.layers = Rotary(), nn.ModuleList([layer()])
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x, **options):
        tables = self.rotary(x, torch.arange(x.shape[1], device=x.device)[None])
        for layer in self.layers:
            x = layer(x, tables, **options)
        return self.norm(x)
