//! `build-kernels`: compile, audit, and file the code objects where the host crate finds them.

#[cfg(test)]
mod audit_tests;
#[path = "../../../host/src/runtime/ptx.rs"]
pub mod ptx;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ferrotile_build::internal::{Compiler, Entry, Resources, file_name};
use ferrotile_device::FINGERPRINT;
use ferrotile_device::catalogue::KERNELS;
use ferrotile_device::entry::Signature;
use ferrotile_device::target::{Target, Vendor};
use rayon::prelude::*;

use crate::{root, shell};

/// The most that the compressed code objects may take together.
const SIZE_BUDGET: usize = 9_000_000;

/// Audited code objects, in the order of [`Target::ALL`].
pub struct Build {
    objects: Vec<Vec<u8>>,
}

fn compiler(features: &'static str) -> Result<Compiler> {
    let (manifest, folder) = (root().join("device/Cargo.toml"), root().join("target/device"));
    Compiler::new(&manifest, "ferrotile_device", features, &folder)
}

fn entries(target: Target) -> Vec<Entry> {
    let entry = |(name, signature): (&str, Signature)| Entry {
        name: name.into(),
        arguments: signature.arguments.into(),
        max_workgroup: signature.max_workgroup,
    };
    kernels_of(target).map(entry).collect()
}

fn kernels_of(target: Target) -> impl Iterator<Item = (&'static str, Signature)> {
    KERNELS.iter().filter_map(move |kernel| Some((kernel.name, kernel.signature(target)?)))
}

/// The name and signature of each kernel of an AMD `target`, and what it uses in `elf`.
pub fn resources(
    target: Target,
    elf: &[u8],
) -> Result<impl Iterator<Item = ((&'static str, Signature), Resources)> + use<>> {
    let names = kernels_of(target).map(|(name, _)| name);
    Ok(kernels_of(target).zip(ferrotile_build::internal::resources(elf, names)?))
}

fn shipped_folder() -> PathBuf {
    root().join("host/kernels")
}

/// Where the host crate's build script looks for a build of today's source.
fn local_folder() -> PathBuf {
    root().join("target/kernels").join(FINGERPRINT)
}

fn compressed(folder: &Path, target: Target) -> PathBuf {
    folder.join(format!("{}.zst", file_name(target)))
}

/// Whether `folder` holds a build of today's source.
fn is_fresh(folder: &Path) -> bool {
    fs::read_to_string(folder.join("fingerprint")).is_ok_and(|text| text.trim() == FINGERPRINT)
}

/// The committed code object for `target`.
pub fn shipped(target: Target) -> Result<Vec<u8>> {
    let path = compressed(&shipped_folder(), target);
    let file = fs::File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
    renumbered(target, zstd::decode_all(file)?, false)
}

/// `code` in the form in which it is shipped, or else back from that.
fn renumbered(target: Target, code: Vec<u8>, to_steps: bool) -> Result<Vec<u8>> {
    if target.spec().vendor == Vendor::Amd {
        return Ok(code);
    }
    let kernels = str::from_utf8(&code)?.split(ptx::ENTRY);
    Ok(Vec::from_iter(kernels.map(|kernel| ptx::renumbered(kernel, to_steps)))
        .join(ptx::ENTRY)
        .into())
}

/// The code that the host crate embeds.
pub fn current(target: Target) -> Result<Vec<u8>> {
    fs::read(local_folder().join(file_name(target))).or_else(|_| shipped(target))
}

/// Builds for `targets`, or for all if there are none. The others' code is empty.
pub fn build(targets: &[Target]) -> Result<Build> {
    let compiler = compiler("entry-points")?;
    eprintln!("compiling {} kernels", KERNELS.len());
    let one = |target: Target| {
        if !targets.is_empty() && !targets.contains(&target) {
            return Ok(Vec::new());
        }
        let start = Instant::now();
        let code = compiler.build(target, &[], &entries(target))?;
        eprintln!("compiled and audited {} in {:.0?}", target.spec().name, start.elapsed());
        Ok(code)
    };
    let objects: Vec<_> = Target::ALL.into_par_iter().with_max_len(1).map(one).collect();
    let build = Build { objects: objects.into_iter().collect::<Result<_>>()? };
    for &target in targets.iter().filter(|target| target.spec().vendor == Vendor::Amd) {
        println!("{:34} VGPRs  SGPRs  LDS bytes  waves/SIMD  code bytes", target.spec().name);
        for ((name, signature), used) in resources(target, &build.objects[target as usize])? {
            println!(
                "{:34} {:5}  {:5}  {:9}  {:10}  {:10}",
                name,
                used.vgprs,
                used.sgprs,
                signature.max_lds_bytes,
                used.waves_per_simd(target),
                used.code_bytes
            );
        }
    }

    Ok(build)
}

/// Lints the device crate as an application's kernels use it, and then with the built-in ones.
pub fn clippy() -> Result<()> {
    let compilers = [compiler("")?, compiler("entry-points")?];
    let lint = |target| compilers.iter().try_for_each(|compiler| compiler.clippy(target));
    Target::ALL.into_par_iter().with_max_len(1).try_for_each(lint)
}

impl Build {
    /// Writes the compressed objects and then their fingerprint, and returns their size. A target
    /// that was not built keeps the code for today's source that `folder` or else `other` has.
    fn write(&self, folder: &Path, other: &Path, level: i32) -> Result<usize> {
        let fresh = Vec::from_iter([folder, other].into_iter().filter(|at| is_fresh(at)));
        let write = |(target, object): (Target, &Vec<u8>)| {
            let bytes = match fresh.first().filter(|_| object.is_empty()) {
                Some(earlier) => fs::read(compressed(earlier, target))?,
                None => zstd::bulk::compress(&renumbered(target, object.clone(), true)?, level)?,
            };
            shell()?.write_file(compressed(folder, target), &bytes)?;
            Ok(bytes.len())
        };
        let size = Target::ALL.into_par_iter().zip(&self.objects).map(write).sum::<Result<_>>()?;
        shell()?.write_file(folder.join("fingerprint"), format!("{FINGERPRINT}\n"))?;
        Ok(size)
    }

    /// Leaves it where the host crate finds it.
    pub fn file(&self) -> Result<()> {
        // A quick setting, since this copy is not shipped.
        self.write(&local_folder(), &shipped_folder(), 3)?;
        let objects = Target::ALL.into_iter().zip(&self.objects);
        for (target, object) in objects.filter(|(_, object)| !object.is_empty()) {
            fs::write(local_folder().join(file_name(target)), object)?;
        }
        println!("the kernels pass the audit; they are in {}", local_folder().display());
        Ok(())
    }

    pub fn ship(&self) -> Result<()> {
        ensure!(
            option_env!("FERROTILE_ONLY").is_none(),
            "FERROTILE_ONLY leaves kernels out, so this build cannot be shipped"
        );
        let size = self.write(&shipped_folder(), &local_folder(), 19)?;
        // The host crate would prefer it, and it may lack targets.
        shell()?.remove_path(local_folder())?;
        println!("host/kernels now holds them, in {size} bytes");
        self.compare_with_shipped()
    }

    pub fn compare_with_shipped(&self) -> Result<()> {
        const REMEDY: &str = "run `cargo xtask build-kernels --ship`, and commit host/kernels";
        let shell = shell()?;
        ensure!(is_fresh(&shipped_folder()), "the committed kernels are stale: {REMEDY}");
        for (target, object) in Target::ALL.into_iter().zip(&self.objects) {
            let name = file_name(target);
            ensure!(shipped(target)? == *object, "the committed {name} differs: {REMEDY}");
        }
        let files = shell.read_dir(shipped_folder())?;
        let size = files.iter().map(|file| Ok(fs::read(file)?.len())).sum::<Result<usize>>()?;
        ensure!(
            size <= SIZE_BUDGET,
            "the kernels take {size} bytes, over the {SIZE_BUDGET} allowed"
        );
        println!("the committed kernels are the same as this build");
        Ok(())
    }
}

#[test]
fn a_build_of_one_target_keeps_the_others_code_unless_it_is_stale() -> Result<()> {
    let folder = shell()?.create_temp_dir()?;
    let [shipped, local, stale] = ["shipped", "local", "stale"].map(|at| folder.path().join(at));
    let only = |built: Target, code: &str| Build {
        objects: Target::ALL.map(|target| if target == built { code } else { "" }.into()).into(),
    };
    let codes = |folder: &Path| {
        let read = |&target| zstd::decode_all(fs::File::open(compressed(folder, target))?);
        Target::ALL[..3].iter().map(read).collect::<std::io::Result<Vec<_>>>()
    };
    Build { objects: vec![b"old".into(); Target::ALL.len()] }.write(&shipped, &local, 1)?;
    only(Target::Gfx90a, "first").write(&local, &shipped, 1)?;
    only(Target::Gfx942, "second").write(&local, &shipped, 1)?;
    assert_eq!(codes(&local)?, ["first", "second", "old"].map(str::as_bytes));
    fs::write(shipped.join("fingerprint"), "another")?;
    only(Target::Gfx90a, "new").write(&stale, &shipped, 1)?;
    assert_eq!(codes(&stale)?, ["new", "", ""].map(str::as_bytes));
    Ok(())
}
