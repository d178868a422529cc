//! The `kernels` command.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ferrotile::internal::{self, Kernel, Target, Vendor};
use rayon::prelude::*;

use crate::console;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// Also write the code, uncompressed: DIR/TARGET/FAMILY.hsaco for each of AMD's targets, and DIR/TARGET/NAME.ptx for each kernel of NVIDIA's
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(directory) = &args.extract {
        extract(directory)?;
    }
    internal::families()
        .flat_map(|(_, module)| module.kernels())
        .try_for_each(|kernel| console::print(kernel.name()))
}

fn extract(directory: &Path) -> Result<()> {
    for target in Target::ALL {
        let folder = directory.join(target.spec().name);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        if target.spec().vendor == Vendor::Amd {
            for (family, module) in internal::families() {
                write(&folder.join(format!("{family}.hsaco")), module.code(target)?)?;
            }
        } else {
            let ptx = |kernel: &Kernel| {
                write(
                    &folder.join(format!("{}.ptx", kernel.name())),
                    kernel.ptx(target)?.as_bytes(),
                )
            };
            Vec::from_iter(internal::kernels_of(target)).par_iter().try_for_each(ptx)?;
        }
    }
    Ok(())
}

fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let mut output = Output::create(path)?;
    output.write_all(contents)?;
    output.commit()
}
