//! Runs the HSA and HIP bindings against AMD's real runtimes, as far as they go without a GPU.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::headers::{FUNCTIONS, streamed};

const VERSION: &str = "6.3.3";

/// The folder that holds AMD's runtimes and HSA's headers, which are fetched on first use.
pub(super) fn install(sh: &Shell) -> Result<PathBuf> {
    let prefix = sh.current_dir().join(format!("target/conformance/hip-{VERSION}"));
    let done = prefix.join("installed");
    if !done.exists() {
        sh.remove_path(&prefix)?;
        cmd!(sh, "micromamba create -q -y -p {prefix} -c conda-forge")
            .args(["rocr-runtime", "hip-runtime-amd"].map(|name| format!("{name}={VERSION}")))
            .run()
            .context("installing AMD's runtimes, which needs micromamba on the path")?;
        sh.write_file(done, "")?;
    }
    Ok(prefix)
}

/// Checks that every function resolves, and that `ferrotile devices` says why there is no GPU.
/// `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    let prefix = install(sh)?;
    let [hsa, hip] =
        ["libhsa-runtime64.so.1", "libamdhip64.so.6"].map(|name| prefix.join("lib").join(name));
    resolve(&hsa, FUNCTIONS.iter().copied())?;
    resolve(&hip, streamed::hip_functions())?;

    crate::build_programs(sh)?;
    explains(sh, "LD_LIBRARY_PATH", &prefix.join("lib"), &["hsa:0", "hip:0"])?;
    explains(sh, "ROCM_PATH", &prefix, &["hsa:0", "hip:0"])?;
    explains(sh, "LD_PRELOAD", &hip, &["hip:0"])?;
    println!("ROCm {VERSION}: both runtimes are found, and the list of devices explains itself");
    Ok(())
}

fn resolve(path: &Path, mut names: impl Iterator<Item = &'static str>) -> Result<()> {
    // SAFETY: this is AMD's runtime, which does nothing until it is called.
    let library = unsafe { libloading::Library::new(path) }?;
    let count = names.try_fold(0, |count, name| {
        // SAFETY: any symbol can be read as an address.
        let symbol = unsafe { library.get::<*const c_void>(name.as_bytes()) };
        symbol.map(|_| count + 1).with_context(|| format!("{} lacks {name}", path.display()))
    })?;
    println!("{}: {count} functions resolve", path.file_name().unwrap_or_default().display());
    Ok(())
}

/// Checks that, with one variable set, each of `ids` gets as far as asking its runtime for a GPU.
fn explains(sh: &Shell, variable: &str, value: &Path, ids: &[&str]) -> Result<()> {
    let devices = cmd!(sh, "target/debug/ferrotile devices").env(variable, value).read()?;
    let expected: &[&str] = if Path::new("/dev/kfd").exists() {
        &["no AMD GPU", "the kernels are built for gfx942", "MI3"]
    } else {
        &["/dev/kfd is missing"]
    };
    for id in ids {
        let line = devices.lines().find(|line| line.starts_with(id)).unwrap_or_default();
        ensure!(
            expected.iter().any(|text| line.contains(text)),
            "with {variable} set, `ferrotile devices` should say one of {expected:?} for {id}:\n{devices}"
        );
    }
    Ok(())
}
