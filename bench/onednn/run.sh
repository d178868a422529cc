#!/bin/sh
# Times ferrotile's CPU layernorm beside oneDNN's, after checking both against float64.
#
#     [THREADS=2] [MEAN=0] bench/onednn/run.sh [ROWSxN ...]
#
# x is uniform within 1 of MEAN. A large mean costs ferrotile a little more.
# Needs Linux, micromamba and a C++ compiler. oneDNN is installed under target/onednn.
set -eu
cd "$(dirname "$0")/../.."

work=$PWD/target/onednn
onednn=$work/env
if [ ! -e "$onednn/lib/libdnnl.so" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "error: micromamba is needed to install oneDNN, and is not on PATH" >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$onednn" --channel conda-forge 'onednn=3.13.4=omp*'
fi
"${CXX:-c++}" -std=c++17 -O2 -shared -fPIC bench/onednn/peer.cpp -o "$work/peer.so" \
    -I"$onednn/include" -L"$onednn/lib" -ldnnl
cargo build --quiet --release --package ferrotile-bench-onednn

export OMP_NUM_THREADS="${THREADS:-2}" RAYON_NUM_THREADS="${THREADS:-2}"
# oneDNN needs the C++ and OpenMP runtimes that were installed with it.
LD_LIBRARY_PATH=$onednn/lib exec "${CARGO_TARGET_DIR:-target}/release/ferrotile-bench-onednn" \
    "$work/peer.so" "$@"
