#!/usr/bin/env bash
# Builds the wheel into target/wheels, installs it in a fresh virtual environment, and from outside
# the checkout runs the GPT-2 sample, the tests, the model examples and the release's examples.
# Lints all the Python too, and runs some of the tests on the oldest Python and PyTorch that we declare.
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

# Installs those versions of Python and PyTorch under target/, unless they are there.
pytorch() {
    if ! "$root/target/$1/bin/python" -c 'import torch' 2>/dev/null; then
        if ! command -v micromamba >/dev/null; then
            echo "install micromamba, which fetches each version of PyTorch" >&2
            exit 1
        fi
        step micromamba create --quiet --yes --prefix "$root/target/$1" --channel conda-forge \
            "python=$2" "pytorch-cpu=$3"
    fi
}

if [[ -z ${PYTHON:-} ]]; then
    pytorch pytorch 3.13 2.14
    PYTHON=$root/target/pytorch/bin/python
fi
pytorch pytorch-oldest 3.10 2.8
# PyTorch's idle threads would spin on cores that other steps can use.
export OMP_WAIT_POLICY=passive
step "$PYTHON" -m venv --system-site-packages "$scratch/venv"
PATH=$scratch/venv/bin:$PATH
step python -m pip install --quiet maturin mypy ruff

cd "$root"
step ruff check .
step ruff format --check .

rm -f target/wheels/ferrotile-*.whl
step maturin build --release --locked --manifest-path python/Cargo.toml --out target/wheels
wheel=("$root"/target/wheels/ferrotile-*-abi3-*.whl)
step python -m pip install --quiet --no-compile "${wheel[0]}[examples,test]"
step mypy

# The commands get the features that the tests use, and `core` the paths that `xtask sdk` gives it,
# so that CI compiles each once.
step cargo build --workspace --bins --examples --locked
export FERROTILE_KERNELS=$scratch/written.kernels
FERROTILE_BUILD_DIR=$root/target/device CARGO_UNSTABLE_ROOT_DIR=$root \
    step target/debug/ferrotile-build python/tests/written/kernels.rs "$FERROTILE_KERNELS" gfx942
cp -r python/examples python/tests samples "$scratch"
cd "$scratch"
export FERROTILE_COMMAND=$root/target/debug/ferrotile
step python -m pytest --quiet tests
FERROTILE_DEVICE=emulator step python -m pytest --quiet tests/test_{attention,backward,cast,experts,fused,gemm,loss,norm,packed,quantize,rope,swap,tokens}.py

# The examples do the least work on one thread, and with an allocator that keeps its pages.
lean() {
    OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=$((1 << 34)) \
        python "$@"
}

# Each example runs as it is today, and as the release had it if that differs.
git -C "$root" archive --prefix release/ "$(<"$root/.ci/release"):python/examples" | tar -x
runner=
example() {
    step lean ${runner:+"$runner"} "examples/$1" "${@:2}"
    cmp --silent {examples,release}/"$1" || step lean ${runner:+"$runner"} "release/$1" "${@:2}"
}
example gpt2_sample.py samples/gpt2-layernorm.safetensors
example swap_norms.py
runner=$root/.ci/widened.py example quantize_model.py "$FERROTILE_COMMAND"
step lean "$root/.ci/widened.py" examples/swap_attention.py
step lean "$root/.ci/widened.py" examples/same_bits.py
example fine_tune.py
GLOO_SOCKET_IFNAME=lo step lean -m torch.distributed.run --master-addr 127.0.0.1 --nproc-per-node 2 \
    examples/fine_tune.py --parallel ddp fsdp tensor

step "$root/target/pytorch-oldest/bin/python" -m venv --system-site-packages oldest
step oldest/bin/python -m pip install --quiet --no-compile "${wheel[0]}" "torch==2.8.*" \
    accelerate peft pytest transformers
step oldest/bin/python -m pytest --quiet tests/test_{backward,dispatch,invariant,loss,optimize,optimize_loss,optimize_unseen,quantize}.py \
    -k "not (torchao or inductor)"
