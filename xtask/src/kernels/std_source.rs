//! Finds the standard library's source, from which `core` is built for each GPU.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::cmd;

use crate::{root, shell};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// The toolchain's own copy if it has one, and otherwise conda-forge's of the same version.
pub fn find() -> Result<PathBuf> {
    let shell = shell()?;
    let installed = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    if installed.is_dir() {
        return Ok(installed);
    }
    let version = cmd!(shell, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let prefix = root().join(format!("target/rust-src-{version}"));
    if !prefix.join(LIBRARY).is_dir() {
        cmd!(
            shell,
            "micromamba create -qy -p {prefix} --no-deps -c conda-forge rust-src={version}"
        )
        .run()
        .context(
            "the toolchain lacks the standard library's source, and micromamba could not \
                 fetch it: run `rustup component add rust-src`",
        )?;
    }
    Ok(prefix.join(LIBRARY))
}
