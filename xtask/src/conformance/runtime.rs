//! Runs the HSA binding against AMD's real runtime, as far as it goes without a GPU.

use std::ffi::c_void;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::headers::FUNCTIONS;

const VERSION: &str = "6.3.3";

/// The folder that holds AMD's runtime and headers, which are fetched on first use.
pub(super) fn install(sh: &Shell) -> Result<PathBuf> {
    let prefix = sh.current_dir().join(format!("target/conformance/rocr-{VERSION}"));
    let done = prefix.join("installed");
    if !done.exists() {
        sh.remove_path(&prefix)?;
        cmd!(sh, "micromamba create -q -y -p {prefix} -c conda-forge rocr-runtime={VERSION}")
            .run()
            .context("installing AMD's HSA runtime, which needs micromamba on the path")?;
        sh.write_file(done, "")?;
    }
    Ok(prefix)
}

/// Checks that every function resolves, and that `ferrotile devices` says why there is no GPU.
/// `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    let folder = install(sh)?.join("lib");
    // SAFETY: this is AMD's runtime, which does nothing until `hsa_init`.
    let library = unsafe { libloading::Library::new(folder.join("libhsa-runtime64.so.1")) }?;
    for name in FUNCTIONS {
        // SAFETY: any symbol can be read as an address.
        unsafe { library.get::<*const c_void>(name.as_bytes()) }
            .with_context(|| format!("AMD's runtime lacks {name}"))?;
    }

    // The runner keeps conda's libraries away from cargo and the compiler.
    let runner =
        format!("target.'cfg(all())'.runner = ['env', 'LD_LIBRARY_PATH={}']", folder.display());
    let devices = cmd!(sh, "cargo run -q -p ferrotile-cli --config {runner} -- devices").read()?;
    let expected: &[&str] = if Path::new("/dev/kfd").exists() {
        &["no AMD GPU", "the kernels are built for gfx942", "MI3"]
    } else {
        &["/dev/kfd is missing"]
    };
    ensure!(
        expected.iter().any(|text| devices.contains(text)),
        "on AMD's runtime, `ferrotile devices` should say one of {expected:?}:\n{devices}"
    );
    println!(
        "HSA runtime {VERSION}: {} functions resolve, and the list of devices explains itself",
        FUNCTIONS.len()
    );
    Ok(())
}
