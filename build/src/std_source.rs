//! Finds the standard library's source, from which `core` is built for each GPU.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// GPU code needs unstable features, which change between releases.
const RUST: &str = env!("CARGO_PKG_RUST_VERSION");

/// The toolchain's own copy if it has one, and otherwise conda-forge's, which is kept in `folder`.
pub fn find(folder: &Path) -> Result<PathBuf> {
    let (shell, rustc) = (Shell::new()?, env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let version = cmd!(shell, "{rustc} --version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    ensure!(
        version.starts_with(&format!("{RUST}.")),
        "kernels need Rust {RUST}, and this is {version}: put a rust-toolchain.toml beside \
         Cargo.toml, with `channel = \"{RUST}.0\"` and `components = [\"rust-src\"]` under \
         `[toolchain]`"
    );
    let installed = PathBuf::from(cmd!(shell, "{rustc} --print sysroot").read()?).join(LIBRARY);
    if installed.is_dir() {
        return Ok(installed);
    }
    let prefix = folder.join(format!("rust-src-{version}"));
    let _turn = crate::folder::lock(folder, "rust-src")?;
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
