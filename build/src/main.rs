//! `ferrotile-build KERNELS.rs OUTPUT [TARGET...]` compiles a file of kernels for Python's `ferrotile.load_kernels`.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use ferrotile_build::internal::{compile, shared};
use ferrotile_device::target::Target;

fn main() -> Result<()> {
    let [source, output, names @ ..] =
        &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        bail!("usage: ferrotile-build KERNELS.rs OUTPUT [TARGET...]");
    };
    let target = |name: &PathBuf| {
        name.to_str()
            .and_then(Target::named)
            .with_context(|| format!("no target is called {}", name.display()))
    };
    let targets = if names.is_empty() {
        Target::ALL.into()
    } else {
        names.iter().map(target).collect::<Result<Vec<_>>>()?
    };
    let folder = env::var_os("CARGO_TARGET_DIR").map_or("target".into(), PathBuf::from);
    let (shared, out) = (shared(folder.join("ferrotile"))?, std::path::absolute(folder)?);
    let built = compile(source, &out, &shared, &targets, |line| eprintln!("{line}"))
        .with_context(|| format!("cannot build the kernels in {}", source.display()))?;
    fs::write(output, built.bundle).with_context(|| format!("cannot write {}", output.display()))
}
