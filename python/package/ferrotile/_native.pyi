from collections.abc import Sequence

from torch import Tensor

VERSION: str

def route(first: Tensor, *others: Tensor | None) -> int: ...
def is_fnuz(gpu: int | None) -> bool: ...
def forget_threads() -> None: ...
def forget_emulators() -> None: ...
def enter_emulator(target: str) -> None: ...
def leave_emulator(target: str) -> None: ...
def norm(
    inputs: tuple[Tensor | None, ...],
    outputs: tuple[Tensor | None, ...],
    options: tuple[float | str | None, ...],
    given: tuple[Tensor | None, ...] | None = None,
) -> None: ...
def norm_backward(
    x: Tensor,
    dy: Tensor,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    options: tuple[float, ...],
) -> None: ...
def act_mul_backward(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor | None], act: str
) -> None: ...
def cast(x: Tensor, y: Tensor, saturate: bool, seed: int | None, first_index: int) -> None: ...
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    optional: tuple[Tensor | None, ...],
    transpose_b: bool,
    scheduler: str | None,
    fast_accum: bool,
) -> None: ...
def quantize(
    inputs: tuple[Tensor | None, ...],
    outputs: tuple[Tensor | None, ...],
    options: tuple[object, ...],
) -> None: ...
def dequantize(codes: Tensor, scale: Tensor, y: Tensor, sides: Sequence[int]) -> None: ...
def convert_fp8(codes: Tensor, scale: Tensor, new_codes: Tensor, new_scale: Tensor) -> None: ...
def rope(
    inputs: tuple[Tensor | None, ...],
    outputs: tuple[Tensor, Tensor] | None,
    options: tuple[float, ...],
) -> None: ...
