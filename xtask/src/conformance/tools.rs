//! Installs tools from Debian and with pip.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Installs `package`, unless its `program` already runs.
pub(super) fn require(sh: &Shell, program: &str, package: &str) -> Result<()> {
    if cmd!(sh, "{program} --version").quiet().output().is_ok() {
        return Ok(());
    }
    cmd!(sh, "apt-get update -qq")
        .run()
        .and_then(|()| cmd!(sh, "apt-get install -qq --no-install-recommends {package}").run())
        .with_context(|| format!("{program} is missing; install the package {package} as root"))
}

/// The folder that holds a Python package without its dependencies, which is fetched on first use.
pub(super) fn python_package(sh: &Shell, name: &str, version: &str) -> Result<PathBuf> {
    let package = sh.create_dir(format!("target/conformance/{name}-{version}"))?.join("package");
    if !sh.path_exists(&package) {
        cmd!(sh, "python3 -m pip install -q --no-deps --only-binary=:all: --target {package}")
            .arg(format!("{name}=={version}"))
            .run()
            .with_context(|| format!("fetching {name}, which needs pip"))?;
    }
    Ok(package)
}
