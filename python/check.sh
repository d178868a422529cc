#!/usr/bin/env bash
# Builds the wheel into target/wheels, installs it in a fresh virtual environment, and from outside
# the checkout runs the GPT-2 sample, the tests, the model examples and the release's tests.
# Lints all the Python too.
#
# The environment sees the PyTorch of $PYTHON. Without that variable, micromamba installs a CPU
# build under target/, which is a tenth of the size of pip's.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

step() {
    echo "-- [${SECONDS}s] $*"
    "$@"
}

if [[ -z ${PYTHON:-} ]]; then
    PYTHON=$root/target/pytorch/bin/python
    if ! "$PYTHON" -c 'import torch' 2>/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "install micromamba, or set PYTHON to an interpreter that has PyTorch" >&2
            exit 1
        fi
        step micromamba create --quiet --yes --prefix "$root/target/pytorch" --channel conda-forge \
            python=3.13 pytorch-cpu=2.14
    fi
fi
step "$PYTHON" -m venv --system-site-packages "$scratch/venv"
PATH=$scratch/venv/bin:$PATH
step python -m pip install --quiet maturin mypy ruff

cd "$root"
step ruff check .
step ruff format --check .

rm -f target/wheels/ferrotile-*.whl
step maturin build --release --locked --manifest-path python/Cargo.toml --out target/wheels
wheel=("$root"/target/wheels/ferrotile-*-abi3-*.whl)
step python -m pip install --quiet "${wheel[0]}[examples,test]"
step mypy

# This builds the command with the features that the tests use, so CI compiles it once.
step cargo test --locked --workspace --no-run
cp -r python/examples python/tests samples "$scratch"
cd "$scratch"
step python examples/gpt2_sample.py samples/gpt2-layernorm.safetensors
step python -m pytest --quiet tests
FERROTILE_DEVICE=emulator step python -m pytest --quiet tests/test_{backward,cast,fused,gemm,norm,quantize,rope,swap}.py
step python examples/swap_norms.py
step python examples/quantize_model.py "$root/target/debug/ferrotile"
step python examples/fine_tune.py
GLOO_SOCKET_IFNAME=lo step python -m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2 \
    examples/fine_tune.py

# The release's tests, but for those that expect the error for a missing backward pass.
git -C "$root" archive --prefix release/ "$(<"$root/.ci/release"):python/tests" | tar -x
step python -m pytest --quiet release -k "not (test_backward or test_compiled_backward \
    or test_forward_mode or test_compiled_forward_mode or test_functional_transforms \
    or test_a_compiled_module_whose_parameters_require_grad)"
