//! `build-kernels`: compile and audit each family's kernels, and put them in the data crates.

#[cfg(test)]
mod audit_tests;
mod bundle;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ferrotile_build::internal::{Compiler, Entry, Resources};
use ferrotile_device::family::Signature;
use ferrotile_device::kernels::FAMILIES;
use ferrotile_device::target::{Target, Vendor};
use rayon::prelude::*;

pub use self::bundle::Bundle;
use crate::root;

/// The most that all the bundles may take.
const SIZE_BUDGET: u64 = 15_000_000;

const REMEDY: &str = "run `cargo xtask build-kernels --ship`, and commit the folder `kernels`";

#[derive(clap::Args)]
pub struct Args {
    /// Compile for these alone, and list what each kernel uses on those that are AMD's
    #[arg(value_parser = |name: &str| Target::named(name).context("no target has that name"))]
    targets: Vec<Target>,
    /// Compile only these families
    #[arg(long, value_delimiter = ',', value_parser = clap::builder::PossibleValuesParser::new(FAMILIES.iter().map(|it| it.name)))]
    families: Vec<String>,
    /// Compress them as far as they go, to be committed
    #[arg(long)]
    ship: bool,
    /// Compile them even if their source is unchanged, and fail unless the committed ones are the same
    #[arg(long, conflicts_with = "ship")]
    check: bool,
}

/// Those of `target`, which hold the code that the host crate embeds.
pub fn bundles(target: Target) -> impl Iterator<Item = Bundle> {
    FAMILIES.iter().map(move |family| Bundle { family, target })
}

/// Where all of the workspace's GPU code is built.
pub fn folder() -> PathBuf {
    root().join("target/device")
}

fn compiler() -> Result<Compiler> {
    Compiler::new(&root().join("device/Cargo.toml"), "ferrotile_device", &folder())
}

fn flags(family: &str) -> [String; 2] {
    ["--cfg=built_in".into(), format!("--cfg=family={family:?}")]
}

impl Bundle {
    fn entries(self) -> Vec<Entry> {
        let entry = |(name, signature): (&str, Signature)| Entry {
            name: name.into(),
            arguments: signature.arguments.into(),
            max_workgroup: signature.max_workgroup,
        };
        self.family.kernels(self.target).map(entry).collect()
    }

    /// The name and signature of each kernel for one of AMD's targets, and what it uses.
    pub fn resources(self) -> Result<Vec<((&'static str, Signature), Resources)>> {
        let kernels = || self.family.kernels(self.target);
        let used =
            ferrotile_build::internal::resources(&self.code()?, kernels().map(|(name, _)| name))?;
        Ok(kernels().zip(used).collect())
    }

    fn compile(self, compiler: &Compiler) -> Result<Vec<u8>> {
        let (start, flags) = (Instant::now(), flags(self.family.name));
        let mut flags = Vec::from_iter(flags.iter().map(String::as_str));
        let is_cdna = matches!(self.target, Target::Gfx90a | Target::Gfx942 | Target::Gfx950);
        if self.family.name == "gemm" && is_cdna
            || self.family.name == "attention" && self.target.spec().vendor == Vendor::Amd
        {
            // Otherwise arguments that are loaded twice leave an unused frame of scratch memory.
            flags.push("-Cllvm-args=-amdgpu-ir-lower-kernel-arguments=0");
        }
        let code = compiler.build(self.target, &flags, &self.entries())?;
        eprintln!(
            "compiled and audited {} for {} in {:.0?}",
            self.family.name,
            self.target.spec().name,
            start.elapsed()
        );
        self.ordered(code)
    }
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.ship || option_env!("FERROTILE_ONLY").is_none(),
        "FERROTILE_ONLY leaves kernels out, so this build cannot be shipped"
    );
    let compiler = compiler()?;
    let is_chosen = |bundle: &Bundle| {
        (args.targets.is_empty() || args.targets.contains(&bundle.target))
            && (args.families.is_empty()
                || args.families.iter().any(|name| name == bundle.family.name))
    };
    let update = |bundle: Bundle| match bundle.tightness() {
        _ if args.check => {
            ensure!(
                bundle.code()? == bundle.compile(&compiler)?,
                "{} differs: {REMEDY}",
                bundle.path().display()
            );
            Ok(())
        }
        None => bundle.write(&bundle.compile(&compiler)?, args.ship),
        Some(false) if args.ship => bundle.write(&bundle.code()?, true),
        Some(_) => Ok(()),
    };
    let of_target = |target| Vec::from_iter(bundles(target).filter(is_chosen).map(update));
    let outcomes: Vec<_> =
        Target::ALL.into_par_iter().with_max_len(1).flat_map_iter(of_target).collect();
    let failures = Vec::from_iter(
        outcomes.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")),
    );
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    if args.ship {
        return check_shipped();
    }
    for &target in
        args.targets.iter().filter(|target| target.spec().vendor == Vendor::Amd && !args.check)
    {
        println!("{:34} VGPRs  SGPRs  LDS bytes  waves/SIMD  code bytes", target.spec().name);
        for bundle in bundles(target).filter(is_chosen) {
            for ((name, signature), used) in bundle.resources()? {
                let (Resources { vgprs, sgprs, code_bytes }, waves) =
                    (&used, used.waves_per_simd(target));
                println!(
                    "{name:34} {vgprs:5}  {sgprs:5}  {:9}  {waves:10}  {code_bytes:10}",
                    signature.max_lds_bytes
                );
            }
        }
    }
    Ok(())
}

/// Fails unless every bundle is of today's source and fully compressed, and all are within the budget.
pub fn check_shipped() -> Result<()> {
    let mut size = 0;
    for bundle in Target::ALL.into_iter().flat_map(bundles) {
        ensure!(bundle.tightness() == Some(true), "{} is stale: {REMEDY}", bundle.path().display());
        size += bundle.path().metadata()?.len();
    }
    ensure!(size <= SIZE_BUDGET, "the kernels take {size} bytes, over the {SIZE_BUDGET} allowed");
    println!("the kernels match their source, and take {size} bytes");
    Ok(())
}

/// Lints the device crate for every target with all its kernels, and once as an application's use it.
pub fn clippy() -> Result<()> {
    let (compiler, flags) = (compiler()?, flags("all"));
    let lint = |target| compiler.clippy(target, &flags.each_ref().map(String::as_str));
    Target::ALL.into_par_iter().with_max_len(1).try_for_each(lint)?;
    compiler.clippy(Target::Gfx942, &[])
}

/// Makes the verbs' rustdoc, which exists only for a GPU.
pub fn document() -> Result<()> {
    println!("{}", compiler()?.document(Target::Gfx942)?.join("tile/index.html").display());
    Ok(())
}

#[test]
fn the_committed_kernels_match_their_source() -> Result<()> {
    check_shipped()
}
