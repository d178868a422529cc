//! What a build script does: wraps a file of kernels in a crate, and builds that.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ferrotile_device::bundle::{self, Written};
use ferrotile_device::target::{Target, Vendor};
use ferrotile_device::{FINGERPRINT, FOLDER};
use rayon::prelude::*;

use crate::compile::Compiler;
use crate::{bindings, folder, survey};

/// By this crate's own features. Cargo gives the device crate those of `ferrotile` too.
fn is_wanted(target: Target) -> bool {
    macro_rules! named {
        ($($feature:literal)*) => { [$(cfg!(feature = $feature).then_some($feature)),*] };
    }
    let named = named!("gfx90a" "gfx942" "gfx950" "gfx11-generic" "gfx12-generic" "sm_80" "sm_90");
    named.contains(&Some(target.spec().name)) || named.iter().all(Option::is_none)
}

/// A file's kernels.
pub struct Built {
    /// What the host loads.
    pub bundle: Vec<u8>,
    /// The makefile that lists its sources.
    sources: PathBuf,
}

fn stem(path: &Path) -> Result<&str> {
    path.file_stem().and_then(|stem| stem.to_str()).context("it is not a file")
}

pub fn build(path: &Path) -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").context("this is not a build script")?);
    println!("cargo::rerun-if-changed={}", path.display());
    let targets = Vec::from_iter(Target::ALL.into_iter().filter(|&target| is_wanted(target)));
    // `OUT_DIR` changes with the features and under clippy, and would have `core` built anew.
    let shared = folder::shared(scratch::path("ferrotile"))?;
    let built = compile(path, &out, &shared, &targets, |line| println!("cargo::warning={line}"))?;
    watch(&built.sources, [&out, &shared])?;
    let (stem, Written { kernels, .. }) = (stem(path)?, bundle::read(&built.bundle)?);
    let [file, source] = ["ferrotile", "rs"].map(|end| out.join(format!("{stem}.{end}")));
    fs::write(&file, &built.bundle)?;
    Ok(fs::write(source, bindings::source(&kernels, &file))?)
}

/// Builds for `targets`, and has `warn` take each line of the compiler's warnings. `out` is the
/// caller's own folder, and other builds may use the `shared` one at the same time.
pub fn compile(
    path: &Path,
    out: &Path,
    shared: &Path,
    targets: &[Target],
    warn: impl Fn(&str),
) -> Result<Built> {
    let source = path.canonicalize().context("cannot find that file")?;
    // Cargo would take two crates of one name for each other.
    let owner = BuildHasherDefault::<DefaultHasher>::new().hash_one((out, &source));
    let name = format!("gpu_{}_{owner:x}", stem(path)?.replace(['-', '.', ' '], "_"));
    let manifest = wrap(&source, &name, &out.join("ferrotile").join(&name))?;
    let compiler = Compiler::new(&manifest, &name, shared)?;

    // Only an ELF can be surveyed.
    let surveyed = Target::of(Vendor::Amd).find(|target| targets.contains(target));
    let surveyed = surveyed.unwrap_or(Target::Gfx942);
    let (described, warnings) = compiler.compile(surveyed, survey::FLAGS, &[])?;
    about_source(&warnings).for_each(warn);
    let kernels = survey::kernels(&described)?;
    ensure!(!kernels.is_empty(), "no function there has the attribute #[kernel]");

    let build = |target: Target| match targets.contains(&target) {
        true => compiler.build(target, &[], &survey::entries(&kernels, target)),
        false => Ok(Vec::new()),
    };
    let code: Vec<_> =
        Target::ALL.into_par_iter().with_max_len(1).map(build).collect::<Result<_>>()?;
    let code = Target::ALL.map(|target| &code[target as usize][..]);
    let bundle = bundle::write(&Written { fingerprint: FINGERPRINT, kernels, code })?;
    Ok(Built { bundle, sources: compiler.output(surveyed, "", "d") })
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
         [dependencies]\nferrotile-device = {{ path = {FOLDER:?} }}\n\
         [profile.kernels]\ninherits = \"release\"\nlto = true\ncodegen-units = 1\n\
         [workspace]\n"
    );
    let library = format!("{}#[path = {source:?}]\nmod kernels;\n", include_str!("wrapper.rs.txt"));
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

/// Has cargo run the script again when a source in this makefile changes, outside `ours`.
fn watch(makefile: &Path, ours: [&Path; 2]) -> Result<()> {
    let rule = fs::read_to_string(makefile)?.replace("\\ ", "\0");
    let sources =
        rule.split_whitespace().skip(1).map(|source| PathBuf::from(source.replace('\0', " ")));
    for source in sources.filter(|source| !ours.iter().any(|folder| source.starts_with(folder))) {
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
