//! Installs Debian's builds of LLVM's tools.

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
