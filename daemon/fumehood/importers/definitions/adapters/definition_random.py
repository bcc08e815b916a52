"""What `random` means for an input of flashinfer-bench or SOL-ExecBench."""

import math
import re
from typing import Any

import torch

from .definition_calls import is_packed

_FLOAT4_STEPS = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)  # half way between its magnitudes
_NORM_SPREAD = 0.25
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_SAYS_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")


def draw(shape: list[int], dtype: str) -> Any:
    if is_packed(dtype):
        values = torch.randn(shape)
        codes = torch.bucketize(values.abs(), torch.tensor(_FLOAT4_STEPS)) + 8 * (values < 0)
        return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
    kind = getattr(torch, dtype)
    if dtype.startswith("float8"):
        return torch.randn(shape).clamp_(-2, 2).to(kind)
    if kind.is_floating_point or kind.is_complex:
        return torch.randn(shape, dtype=kind)
    if dtype == "bool":
        return torch.randint(0, 2, shape, dtype=kind)
    limits = torch.iinfo(kind)
    return torch.randint(max(limits.min, -1024), min(limits.max + 1, 1024), shape).to(kind)


def draw_by_name(name: str, description: str, shape: list[int], dtype: str, *, is_strict: bool) -> Any:
    """SOL-ExecBench guesses what a tensor of floats is for, and gives it values that suit.

    It makes a norm's weights ones and its biases zeros, so a solution that ignores them passes, unless `is_strict`.
    """
    if dtype not in ("float64", "float32", "float16", "bfloat16"):
        return draw(shape, dtype)
    kind, says = getattr(torch, dtype), description.lower()
    if match := re.fullmatch(r".*norm\d*_(weight|bias)", name):
        usual = torch.full(shape, float(match[1] == "weight"), dtype=kind)
        return usual + torch.empty_like(usual).uniform_(-_NORM_SPREAD, _NORM_SPREAD) if is_strict else usual
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in says and "causal" in says)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(kind).min, dtype=kind).triu(1)
    if name in _BINARY_MASKS or (name.endswith("_mask") and any(words in says for words in _SAYS_BINARY)):
        return torch.randint(0, 2, shape).to(kind)
    if re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        angles = torch.randn(shape).clamp_(-math.pi, math.pi)
        return (angles.cos() if "cos" in name else angles.sin()).to(kind)
    if re.fullmatch(r"(.*_)?(rstd|std|var)\d*|variance\d*|.*_variance", name):
        return draw(shape, dtype).abs() + 0.1
    if name in _DECAYS:
        values = torch.empty(shape, dtype=kind).uniform_(*_DECAYS[name])
        return values.cumsum(-1) if name == "A_cumsum" else values
    if name in ("attn_weights", "attention_weights", "routing_weights") or ("softmax" in says and "output" in says):
        return torch.randn(shape).softmax(-1).to(kind)
    if len(shape) > 1 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return draw(shape, dtype) / math.sqrt(shape[-1])
    return draw(shape, dtype)
