//! What a build script does: wraps a file of kernels in a crate, and builds that.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ferrotile_device::FOLDER;
use ferrotile_device::target::{Target, Vendor};
use rayon::prelude::*;

use crate::compile::{Compiler, file_name};
use crate::{bindings, survey};

/// A barrier or an exchange between lanes is right only once it is inlined, and so is a closure's
/// reference to a register.
const FLAGS: &[&str] =
    &["-Cllvm-args=-force-remove-attribute=noinline", "-Cllvm-args=-force-attribute=alwaysinline"];

/// By this crate's own features. Cargo gives the device crate those of `ferrotile` too.
fn is_wanted(target: Target) -> bool {
    macro_rules! named {
        ($($feature:literal)*) => { [$(cfg!(feature = $feature).then_some($feature)),*] };
    }
    let named = named!("gfx90a" "gfx942" "gfx950" "gfx11-generic" "gfx12-generic" "sm_80" "sm_90");
    named.contains(&Some(target.spec().name)) || named.iter().all(Option::is_none)
}

pub fn build(path: &Path) -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("this is not a build script")?);
    println!("cargo::rerun-if-changed={}", path.display());
    let source = path.canonicalize().context("cannot find that file")?;
    let stem = path.file_stem().and_then(|stem| stem.to_str()).context("it is not a file")?;
    let (folder, name) =
        (out.join("ferrotile"), format!("gpu_{}", stem.replace(['-', '.', ' '], "_")));
    let manifest = wrap(&source, &name, &folder.join(&name))?;
    let compiler = Compiler::new(&manifest, &name, "", &folder)?;

    // Only an ELF can be surveyed.
    let surveyed = Target::of(Vendor::Amd).find(|&target| is_wanted(target));
    let surveyed = surveyed.unwrap_or(Target::Gfx942);
    let (described, warnings) = compiler.compile(surveyed, survey::FLAGS, &[])?;
    about_source(&warnings).for_each(|line| println!("cargo::warning={line}"));
    watch(&compiler.output(surveyed, "", "d"), &out)?;
    let kernels = survey::kernels(&described)?;
    ensure!(!kernels.is_empty(), "no function there has the attribute #[kernel]");

    let entries: Vec<_> = kernels.iter().flat_map(survey::Kernel::entries).collect();
    let build = |target: Target| match is_wanted(target) {
        true => compiler.build(target, FLAGS, &entries),
        false => Ok(Vec::new()),
    };
    let code: Vec<_> =
        Target::ALL.into_par_iter().with_max_len(1).map(build).collect::<Result<_>>()?;
    let files = Target::ALL.map(|target| out.join(format!("{stem}.{}", file_name(target))));
    files.iter().zip(code).try_for_each(|(file, code)| fs::write(file, code))?;
    Ok(fs::write(out.join(format!("{stem}.rs")), bindings::source(&kernels, &files))?)
}

/// The lines of those `warnings` that name a place. The others are about our own flags.
fn about_source(warnings: &str) -> impl Iterator<Item = &str> {
    warnings.split("\n\n").filter(|warning| warning.contains("--> ")).flat_map(str::lines)
}

/// Makes a crate in `folder` whose one module is `source`, and gives its manifest.
fn wrap(source: &Path, name: &str, folder: &Path) -> Result<PathBuf> {
    let manifest = format!(
        "[package]\nname = {name:?}\nedition = \"2024\"\n\
         [lib]\npath = \"lib.rs\"\n\
         [dependencies]\nferrotile-device = {{ path = {FOLDER:?}, default-features = false }}\n\
         [profile.kernels]\ninherits = \"release\"\nlto = true\ncodegen-units = 1\n\
         [workspace]\n"
    );
    let library = format!(
        "#![no_std]\n#![feature(abi_gpu_kernel, macro_attr)]\n#![allow(unexpected_cfgs, unused_features)]\n\
         #[path = {source:?}]\nmod kernels;\n\
         #[panic_handler]\nfn panic(_: &core::panic::PanicInfo<'_>) -> ! {{ unreachable!() }}\n"
    );
    fs::create_dir_all(folder)?;
    fs::write(folder.join("Cargo.toml"), manifest)?;
    fs::write(folder.join("lib.rs"), library)?;
    // The application's versions of the dependencies have been fetched already.
    let package = env::current_dir()?;
    if let Some(lock) =
        package.ancestors().map(|at| at.join("Cargo.lock")).find(|lock| lock.exists())
    {
        fs::copy(lock, folder.join("Cargo.lock"))?;
    }
    Ok(folder.join("Cargo.toml"))
}

/// Has cargo run the script again when one of the sources in this makefile changes.
fn watch(makefile: &Path, out: &Path) -> Result<()> {
    let rule = fs::read_to_string(makefile)?.replace("\\ ", "\0");
    let sources =
        rule.split_whitespace().skip(1).map(|source| PathBuf::from(source.replace('\0', " ")));
    for source in sources.filter(|source| !source.starts_with(out)) {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    Ok(())
}

#[test]
fn an_application_sees_no_warning_about_our_flags() {
    let ours = "warning: unknown and unstable feature specified for `-Ctarget-feature`: `real-true16`\n  |";
    let theirs = "warning: unused variable: `y`\n --> src/kernels.rs:4:9\n  |";
    let all = format!("{ours}\n\n{theirs}\n\n{ours}\n\n");
    assert_eq!(Vec::from_iter(about_source(&all)).join("\n"), theirs);
}
