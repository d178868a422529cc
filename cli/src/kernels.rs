//! The `kernels` command.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrotile::internal::{self, BUILT_IN, Target, Vendor};

use crate::console;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Also write the code, uncompressed: DIR/TARGET.hsaco for each of AMD's targets, and DIR/TARGET/NAME.ptx for each kernel of NVIDIA's
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(directory) = &args.extract {
        extract(directory)?;
    }
    BUILT_IN.kernels().try_for_each(|kernel| console::print(kernel.name()))
}

fn extract(directory: &Path) -> Result<()> {
    for target in Target::of(Vendor::Nvidia) {
        let folder = directory.join(target.spec().name);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        for kernel in internal::kernels_of(target) {
            write(&folder.join(format!("{}.ptx", kernel.name())), kernel.ptx(target)?.as_bytes())?;
        }
    }
    Target::of(Vendor::Amd).try_for_each(|target| {
        write(&directory.join(format!("{}.hsaco", target.spec().name)), BUILT_IN.code(target)?)
    })
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let mut output = Output::create(path)?;
    output.write_all(contents)?;
    output.commit()
}
