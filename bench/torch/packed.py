"""Times ferrotile.gemm on 4-bit weights beside Humming, PyTorch's int4 product and cuBLAS's bf16.

Needs cuda:0, torch 2.11, the ferrotile wheel and humming-kernels. All have the same weights, and
each call follows a small PyTorch kernel, as in a model. With `--device cpu` it times our packed
product beside our own bf16.
"""

import argparse
import copy
import json
import math
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import meter
import torch
import torch.nn.functional as F
from meter import Outputs
from torch import Tensor

import ferrotile
from ferrotile import PackedWeight

Layer = Callable[[Tensor], Tensor]
Copier = Callable[[], Layer]
"""Gives a layer with a copy of the weights of its own."""

ROWS = (1, 16, 64, 256, 1024)
# Rows that are quantised. The others are drawn from them, since quantising takes seconds.
DRAWN = 256
CPU_FOOTPRINT = 256 << 20


def ours(weight: PackedWeight) -> Copier:
    return lambda: partial(ferrotile.gemm, b=copy.deepcopy(weight))


def widened(product: Callable[[Tensor, Tensor], Tensor], weight: PackedWeight) -> Copier:
    def layer() -> Layer:
        b = weight.dequantize(torch.bfloat16)
        return lambda a: product(a, b)

    return layer


def humming(weight: PackedWeight, rows: Sequence[int] = ROWS) -> Copier:
    from humming.layer import HummingLayer
    from humming.tune import get_heuristics_config

    plain = weight.unpack()
    config, scales = {"dtype": "int4", "group_size": plain.group}, plain.scales.bfloat16()
    if plain.format == "mxfp4":
        config |= {"dtype": "float4e2m1", "scale_dtype": "float8e8m0"}
        scales = plain.scales.to(torch.float8_e8m0fnu)
    layer = HummingLayer(*plain.shape, config, torch_dtype=torch.bfloat16).cuda()
    layer.load_from_tensors({"weight": plain.codes.view(torch.int32), "weight_scale": scales})
    layer.transform()
    # It would compile a kernel for every range of M, which takes half a minute.
    ranges = get_heuristics_config(layer.humming_config)
    kept = [it for it in ranges if any(it[0] < m <= it[1] for m in rows)]
    ends = [0, *(it[1] for it in kept[:-1]), 1 << 30]
    tuning = json.dumps([[*ends[at : at + 2], it[2]] for at, it in enumerate(kept)])

    def copied() -> Layer:
        other = object.__new__(HummingLayer)
        tensors = {name: copy.deepcopy(vars(layer)[name]) for name in ("_parameters", "_buffers")}
        vars(other).update(vars(layer) | tensors)
        return partial(other.forward, tuning_config=tuning)

    return copied


def tinygemm(weight: PackedWeight) -> Copier:
    plain = weight.unpack()
    # Its first code is a byte's high half.
    codes, scales = plain.codes.cuda(), plain.scales.cuda().T.bfloat16()
    packed = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
    pairs = torch.stack([scales, torch.zeros_like(scales)], 2).contiguous()

    def layer() -> Layer:
        tensors = packed.clone(), plain.group, pairs.clone()
        return lambda a: torch._weight_int4pack_mm(a, *tensors)

    return layer


SIDES: dict[str, Callable[[PackedWeight], Copier]] = {
    "ours": ours,
    "humming": humming,
    "torch": tinygemm,
    "cublas": partial(widened, F.linear),
    "bf16": partial(widened, ferrotile.gemm),
}
# The best of these is the one to beat.
RIVALS = ("humming", "torch")


def draw(format: Any, n: int, k: int, device: str) -> PackedWeight:
    plain = ferrotile.pack_weight(torch.randn(DRAWN, k).bfloat16(), format).unpack()
    rows = torch.randint(DRAWN, (n,))
    plain = plain._replace(shape=(n, k), codes=plain.codes[rows], scales=plain.scales[rows])
    return plain.pack(device)


def applies(side: str, format: str, m: int) -> bool:
    """PyTorch's time grows as M does, and is ten times the others' by 64 rows."""
    return side != "torch" or (format == "int4" and m <= 16)


def time_side(layers: list[Layer], a: Tensor, exact: Tensor) -> float:
    def check(_inputs: Outputs, outputs: Outputs) -> None:
        meter.require_close("c", meter.sampled(outputs)[0], exact, 0.01)

    if a.is_cpu:
        check((), (layers[0](a),))
        return 1e6 * meter.seconds([lambda: [it(a) for it in layers]])[0] / len(layers)
    count = min(len(layers), meter.set_count(a.nbytes + 2 * len(a) * exact.shape[1]))
    inputs = [a.clone() for _ in range(count)]
    layer_of = {id(it): layer for it, layer in zip(inputs, layers, strict=False)}
    kernel = meter.behind_another(lambda a: (layer_of[id(a)](a),))
    return meter.microseconds(kernel, [(it,) for it in inputs], check)


def time_layer(weight: PackedWeight, sides: list[str], rows: list[int]) -> list[dict[str, float]]:
    """For each M, each side's microseconds: the mean of two turns, so that none is always first.

    A side that fails is reported and left out.
    """
    (n, k), copies, found = weight.shape, {}, []
    values = weight.dequantize().double()

    def report(side: str, error: Exception) -> None:
        print(f"{side} failed on {weight}: {error!r:.2000}", flush=True)

    for side in sides:
        size = 2 * n * k if side in ("cublas", "bf16") else weight.nbytes
        count = math.ceil(CPU_FOOTPRINT / size) if values.is_cpu else meter.set_count(size)
        try:
            if applies(side, weight.format, min(rows)):
                copier = SIDES[side](weight)
                copies[side] = [copier() for _ in range(count)]
        except Exception as error:
            report(side, error)
    for m in rows:
        a = torch.randn(m, k, dtype=torch.bfloat16, device=weight.device)
        exact = meter.sampled((a,))[0] @ values.T
        times = {side: 0.0 for side in copies if applies(side, weight.format, m)}
        for side in [*times, *reversed(times)]:
            try:
                if side in times:
                    times[side] += time_side(copies[side], a, exact) / 2
            except Exception as error:
                report(side, error)
                del times[side]
        found.append(times)
    return found


def ratio(times: dict[str, float]) -> float:
    """The best 4-bit peer's time over ours. Without one, the best of the others'."""
    others = {side: time for side, time in times.items() if side != "ours"}
    rivals = [others[it] for it in RIVALS if it in others] or others.values()
    return min(rivals, default=math.nan) / times.get("ours", math.nan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default=meter.LAYERS, help="NxK, separated by commas")
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS, metavar="M")
    parser.add_argument(
        "--formats", nargs="+", default=["int4", "mxfp4"], choices=["int4", "mxfp4"]
    )
    parser.add_argument("--peers", nargs="*", choices=list(SIDES)[1:], help="bf16 is ours")
    parser.add_argument("--device", default=meter.DEVICE, choices=[meter.DEVICE, "cpu"])
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results")
    args = parser.parse_args()
    SIDES["humming"] = partial(humming, rows=args.rows)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)

    on_cpu, cells = args.device == "cpu", []
    usual = ["bf16"] if on_cpu else [*RIVALS, "cublas"]
    sides = ["ours", *(usual if args.peers is None else args.peers)]
    name = f"{torch.get_num_threads()} CPU threads" if on_cpu else torch.cuda.get_device_name()
    print(f"{name}, PyTorch {torch.__version__}. Microseconds, and the best peer's time over ours.")
    for format in args.formats:
        print(f"\n{format:>12}{'M':>6}", *(f"{it:>8}" for it in [*sides, "ratio"]))
        ratios: dict[int, list[float]] = {m: [] for m in args.rows}
        for layer in args.layers.split(","):
            n, k = map(int, layer.split("x"))
            found = time_layer(draw(format, n, k, args.device), sides, args.rows)
            for m, times in zip(args.rows, found, strict=True):
                cells.append({"format": format, "shape": [m, n, k], **times})
                ratios[m].append(ratio(times))
                figures = (f"{times[it]:8.1f}" if it in times else f"{'-':>8}" for it in sides)
                print(f"{layer:>12}{m:6}", *figures, f"{ratio(times):8.2f}", flush=True)
            if args.json:
                args.json.write_text(json.dumps({"device": name, "cells": cells}) + "\n")
        spans = [[m] for m in ratios], [[m for m in ratios if (m > 16) == it] for it in (0, 1)]
        for span in spans[0] + [it for it in spans[1] if len(it) > 1]:
            each = [it for m in span for it in ratios[m]]
            if not any(map(math.isnan, each)):
                print(
                    f"M = {span}: {statistics.geometric_mean(each):.3f}, {min(each):.3f} at worst"
                )


if __name__ == "__main__":
    main()
