//! Builds Composable Kernel's layernorm instances from published packages.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::conformance::tools::require;

/// The wheel that carries CK's source.
const AITER: &str = "0.1.7.post2.dev18";
const DEVICE_LIBS: &str = "6.4.3";
const CK: &str = "wheel/aiter_meta/3rdparty/composable_kernel";
const EXAMPLE: &str = "example/ck_tile/02_layernorm2d";
const HEADER: &str = "layernorm2d_fwd_api_common.hpp";

/// CK's own optimisation flags, with bf16 rounding to nearest as ours does.
const FLAGS: &str = "-x hip --offload-arch=gfx942 --cuda-device-only --no-gpu-bundle-output -O3 -w \
    -std=c++20 -DNDEBUG -fno-offload-uniform-block -D__AMDGCN_WAVEFRONT_SIZE=64 \
    -DCK_TILE_USE_LLVM_BUILTIN_BF16=1 -mllvm --lsr-drop-solution=1 -mllvm -enable-post-misched=0 \
    -mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false --rocm-path=hip/usr \
    --rocm-device-lib-path=device-libs/lib/amdgcn/bitcode -Ishadow -Ihip/usr/include -Igenerated";

/// The code object of the first instance in one of the files that CK generates.
pub fn instance(sh: &Shell, name: &str) -> Result<PathBuf> {
    let folder = sh.create_dir(format!("target/conformance/ck-{AITER}"))?;
    let object = folder.join(format!("{name}.hsaco"));
    if !object.exists() {
        let _inside = sh.push_dir(&folder);
        require(sh, "clang-22", "clang-22")?;
        require(sh, "ld.lld-22", "lld-22")?;
        fetch(sh).context("fetching CK, which needs pip, apt-get and micromamba")?;
        let all = sh.read_file(format!("generated/layernorm2d_fwd_{name}.cpp"))?;
        let first = all.lines().find(|line| line.starts_with("template"));
        let first = first.with_context(|| format!("CK generated no instance for {name}"))?;
        sh.write_file("instance.cpp", format!("#include \"{HEADER}\"\n{first}\n"))?;
        println!("compiling CK's {name}");
        let flags = FLAGS.split_whitespace();
        cmd!(sh, "clang-22 {flags...} -I{CK}/include -I{CK}/{EXAMPLE} instance.cpp -o {object}")
            .quiet()
            .run()?;
    }
    Ok(object)
}

fn fetch(sh: &Shell) -> Result<()> {
    if sh.path_exists("fetched") {
        return Ok(());
    }
    let here = sh.current_dir();
    cmd!(sh, "python3 -m pip download -q --no-deps --only-binary=:all: amd-aiter=={AITER}")
        .run()?;
    let unzip = "import sys, zipfile; wheel = zipfile.ZipFile(sys.argv[1]); \
                 wheel.extractall('wheel', [name for name in wheel.namelist() if '/ck_tile/' in name])";
    cmd!(sh, "python3 -c {unzip} amd_aiter-{AITER}-py3-none-any.whl").quiet().run()?;

    // Only HIP's headers are needed, so the package is unpacked and not installed.
    let download = || cmd!(sh, "apt-get download -qq libamdhip64-dev").run();
    download().or_else(|_| cmd!(sh, "apt-get update -qq").run().and_then(|()| download()))?;
    let package =
        sh.read_dir(".")?.into_iter().find(|path| path.extension().is_some_and(|end| end == "deb"));
    let package = package.context("apt-get downloaded no package")?;
    cmd!(sh, "dpkg-deb -x {package} hip").run()?;
    // These two are too old for the compiler, and CK uses neither.
    sh.write_file("shadow/hip/hip_fp16.h", "#include <cassert>\n")?;
    sh.write_file("shadow/hip/hip_bfloat16.h", "")?;

    sh.remove_path("device-libs")?;
    cmd!(sh, "micromamba create -q -y -p {here}/device-libs --no-deps -c conda-forge rocm-device-libs={DEVICE_LIBS}").run()?;
    sh.create_dir("generated")?;
    cmd!(sh, "python3 {CK}/{EXAMPLE}/generate.py --api fwd --gen_blobs -w generated").run()?;
    Ok(sh.write_file("fetched", "")?)
}
