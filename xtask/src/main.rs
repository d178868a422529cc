//! Builds and checks the kernels.

mod conformance;
mod counts;
mod kernels;
mod layers;
mod packages;
mod sdk;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compile and audit the kernels whose source has changed, for every target
    BuildKernels(kernels::Args),
    /// Make the rustdoc of the verbs, and print where it is
    DocVerbs,
    /// Run clippy on the device crate, for every target
    ClippyKernels,
    /// Check the emulator and the bindings against other people's tools, headers and kernels
    Conformance {
        /// Run only the checks whose name contains this
        filter: Option<String>,
    },
    /// Fail if the AMD kernels execute more instructions, or use more registers, than recorded
    Counts(counts::Args),
    /// Fail if a module of the device or host crate imports one from a higher layer
    Layers,
    /// Build and run kernels as an application does, and check that planted mistakes are reported
    Sdk {
        /// Leave out NVIDIA's targets, which are compiled and audited but not run
        #[arg(long)]
        amd: bool,
    },
    /// Install and depend on the crates, by git and as packages, and run a sample with each
    Packages,
}

/// The workspace's folder.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// A shell in the workspace's folder.
fn shell() -> Result<Shell> {
    let shell = Shell::new()?;
    shell.change_dir(root());
    Ok(shell)
}

/// Builds the programs in `target/debug` with the features that the tests use, so that nothing is
/// compiled twice. `sh` is in the workspace's folder.
fn build_programs(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo build --quiet --workspace --bins --examples").run()?)
}

/// Writes the files that the release had in `folder` to `destination`, with today's date so that
/// cargo builds them.
fn unpack_release(sh: &Shell, folder: &str, destination: &str) -> Result<()> {
    let (root, destination) = (root(), sh.create_dir(destination)?);
    let commit = sh.read_file(root.join(".ci/release"))?;
    let (commit, archive) = (commit.trim(), destination.join("release.tar"));
    cmd!(sh, "git -C {root} archive --output {archive} {commit}:{folder}").run()?;
    Ok(cmd!(sh, "tar -xmf {archive} -C {destination}").quiet().run()?)
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::BuildKernels(args) => kernels::run(&args),
        Task::DocVerbs => kernels::document(),
        Task::Counts(args) => counts::run(&args),
        Task::Layers => layers::check(),
        Task::Sdk { amd } => sdk::check(amd),
        Task::Packages => packages::check(),
        Task::ClippyKernels => kernels::clippy(),
        Task::Conformance { filter } => conformance::run(&filter.unwrap_or_default()),
    }
}
