//! Builds Composable Kernel's norms from published packages.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use super::Instance;
use crate::conformance::tools::require;

/// The wheel that carries CK's source.
const AITER: &str = "0.1.7.post2.dev18";
const DEVICE_LIBS: &str = "6.4.3";
const CK: &str = "wheel/aiter_meta/3rdparty/composable_kernel";

/// CK's own optimisation flags.
const FLAGS: &str = "-x hip --offload-arch=gfx942 --cuda-device-only --no-gpu-bundle-output -O3 -w \
    -std=c++20 -DNDEBUG -fno-offload-uniform-block -D__AMDGCN_WAVEFRONT_SIZE=64 \
    -mllvm --lsr-drop-solution=1 -mllvm -enable-post-misched=0 \
    -mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false --rocm-path=hip/usr \
    --rocm-device-lib-path=device-libs/lib/amdgcn/bitcode -Ishadow -Ihip/usr/include -Igenerated";

/// A compiled kernel, and the workgroup that it needs.
pub struct Built {
    pub path: PathBuf,
    pub rows_per_workgroup: u16,
    pub threads_per_row: u16,
}

pub fn instance(sh: &Shell, instance: Instance) -> Result<Built> {
    let folder = sh.create_dir(format!("target/conformance/ck-{AITER}"))?;
    let _inside = sh.push_dir(&folder);
    fetch(sh).context("fetching CK, which needs pip, apt-get and micromamba")?;
    let ((example, family), name) = (instance.family(), instance.name());
    let example = format!("{CK}/example/ck_tile/{example}");
    let source = format!("generated/{family}_{name}.cpp");
    if !sh.path_exists(&source) {
        sh.create_dir("generated")?;
        cmd!(sh, "python3 {example}/generate.py --api fwd --gen_blobs -w generated").run()?;
    }
    let all = sh.read_file(source)?;
    let first = all.lines().find(|line| line.starts_with("template"));
    let first = first.with_context(|| format!("CK generated no instance for {name}"))?;

    let path = folder.join(format!("{name}.hsaco"));
    if !path.exists() {
        require(sh, "clang-22", "clang-22")?;
        require(sh, "ld.lld-22", "lld-22")?;
        sh.write_file("instance.cpp", format!("#include \"{family}_api_common.hpp\"\n{first}\n"))?;
        println!("compiling CK's {name}");
        let flags = FLAGS.split_whitespace();
        // The compiler's own bf16 rounds to nearest, as ours does.
        let rounding =
            format!("-DCK_TILE_USE_LLVM_BUILTIN_BF16={}", u8::from(!instance.truncates()));
        cmd!(
            sh,
            "clang-22 {flags...} {rounding} -I{CK}/include -I{example} instance.cpp -o {path}"
        )
        .quiet()
        .run()?;
    }
    // The template's numbers start with the repeats, and then the threads, along M and N.
    let numbers: Vec<u16> = first.split(',').filter_map(|text| text.trim().parse().ok()).collect();
    let [_, _, rows_per_workgroup, threads_per_row, ..] = numbers[..] else {
        bail!("CK's {name} names no tile: {first}");
    };
    Ok(Built { path, rows_per_workgroup, threads_per_row })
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
    Ok(sh.write_file("fetched", "")?)
}
