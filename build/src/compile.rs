//! Drives rustc for the GPU targets.

use std::env;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ferrotile_device::entry::Kind;
use ferrotile_device::ptx::ENTRY;
use ferrotile_device::target::{Target, Vendor};
use xshell::{Cmd, Shell, cmd};

use crate::audit::{Entry, audit};
use crate::{folder, rewrite, std_source};

const COMMON_FLAGS: &[&str] = &[
    // Two identical kernels would otherwise share one descriptor.
    "-Zmerge-functions=disabled",
    // It copies barriers into divergent branches.
    "-Zmir-enable-passes=-JumpThreading",
    // So that `array::map` and its like leave their arrays in registers.
    "-Cllvm-args=-unroll-threshold=10000",
    // The source says where packed arithmetic pays.
    "-Cno-vectorize-slp",
    // A panic is one trap, with no call and no message.
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
];

/// For the crate that has the kernels. A barrier or an exchange between lanes is right only once it is
/// inlined, and so is a closure's reference to a register.
const INLINING: [&str; 3] = [
    "-Cllvm-args=-force-remove-attribute=noinline",
    "-Cllvm-args=-force-attribute=alwaysinline",
    // Before inlining, it copies a call into each branch that decides one of its arguments.
    "-Cllvm-args=-opt-disable=callsite-splitting",
];

/// What differs between the vendors' builds.
struct Recipe {
    triple: &'static str,
    flags: &'static [&'static str],
    /// The LLVM attribute, less its last number, that limits a workgroup and so grants registers.
    workgroup_attribute: &'static str,
    /// Further attributes of every kernel.
    attributes: &'static [&'static str],
    crate_type: &'static str,
}

const AMD: Recipe = Recipe {
    // xnack and sramecc stay open.
    triple: "amdgcn-amd-amdhsa",
    flags: &[
        // Without these three, the widest kernels spill registers.
        "-Cllvm-args=-disable-machine-licm",
        "-Cllvm-args=-amdgpu-use-amdgpu-trackers",
        "-Cllvm-args=-greedy-reverse-local-assignment",
    ],
    workgroup_attribute: "amdgpu-flat-work-group-size=1,",
    attributes: &[],
    crate_type: "cdylib",
};

const NVIDIA: Recipe = Recipe {
    triple: "nvptx64-nvidia-cuda",
    flags: &["-Ctarget-feature=+ptx81"],
    workgroup_attribute: "nvvm.maxntid=",
    // Otherwise the driver may spill registers to fit two of the largest workgroups.
    attributes: &["nvvm.minctasm=1"],
    // With fat LTO its assembly is the whole module, and no linker is needed.
    crate_type: "staticlib",
};

fn recipe(target: Target) -> &'static Recipe {
    match target.spec().vendor {
        Vendor::Amd => &AMD,
        Vendor::Nvidia => &NVIDIA,
    }
}

/// What a target adds to its vendor's flags.
fn own_flags(target: Target) -> &'static [&'static str] {
    // Version 6, which generic targets have, needs ROCm 6.3.
    const VERSION_5: &str = "-Cllvm-args=--amdhsa-code-object-version=5";
    match target {
        Target::Gfx90a => &[
            VERSION_5,
            // Without this too, the widest kernel spills.
            "-Cllvm-args=-sink-insts-to-avoid-spills",
            // LLVM spaces an MFMA only from the last one that overlaps its C, and AMD's rule names all.
            // The pauses fall while the unit is busy anyway.
            "-Cllvm-args=-amdgpu-mfma-padding-ratio=50",
        ],
        Target::Gfx942 | Target::Gfx950 => &[VERSION_5],
        // With the instructions that later GPUs lack.
        Target::Sm90 => &["-Ctarget-cpu=sm_90a"],
        Target::Gfx11 => &[
            // With registers allocated by halves, LLVM 22 can lose a uniform 16-bit load.
            "-Ctarget-feature=-real-true16",
            // One in six of the dual instructions that it forms could read a stale register.
            "-Cllvm-args=-amdgpu-enable-vopd=0",
        ],
        Target::Gfx12 | Target::Sm80 => &[],
    }
}

/// `code` with each tensor map passed by value, which Rust cannot ask for. Only PTX has any.
fn with_tensor_maps(code: Vec<u8>, entries: &[Entry]) -> Result<Vec<u8>> {
    if !entries.iter().any(|entry| entry.arguments.contains(&Kind::TensorMap)) {
        return Ok(code);
    }
    let widen = |text: &str| {
        let Some(Entry { name, arguments, .. }) =
            entries.iter().find(|it| text.split('(').next() == Some(&it.name))
        else {
            return text.to_owned();
        };
        // The first line has the name, and each of the next a parameter.
        let lines = text.split_inclusive('\n').enumerate().map(|(at, line)| {
            match arguments.get(at.wrapping_sub(1)) {
                Some(Kind::TensorMap) => {
                    format!("\t.param .align 64 .b8 {name}_param_{}[128],\n", at - 1)
                }
                _ => line.replace("this_kernel", name),
            }
        });
        lines.collect()
    };
    Ok(Vec::from_iter(str::from_utf8(&code)?.split(ENTRY).map(widen)).join(ENTRY).into())
}

/// Compiles one crate of kernels.
pub struct Compiler {
    manifest: PathBuf,
    /// The name of the crate's library.
    name: String,
    /// Where all that it builds goes. Crates of other names may be built there too.
    folder: PathBuf,
    library: PathBuf,
}

impl Compiler {
    /// For the library `name` of the package that has `manifest`, whose workspace has a profile
    /// `kernels`.
    pub fn new(manifest: &Path, name: &str, folder: &Path) -> Result<Self> {
        let library = std_source::find(folder)?;
        Ok(Self { manifest: manifest.into(), name: name.into(), folder: folder.into(), library })
    }

    /// Audited code for `target`, given the `entries` that the crate has there.
    pub fn build(&self, target: Target, flags: &[&str], entries: &[Entry]) -> Result<Vec<u8>> {
        let (code, _) = self.compile(target, &[flags, &INLINING].concat(), entries)?;
        let code = match target {
            Target::Gfx950 => rewrite::gfx950(code)?,
            _ => with_tensor_maps(code, entries)?,
        };
        audit(target, &code, entries).map(|()| code)
    }

    /// The code for `target`, and the compiler's warnings. `flags` apply to this crate alone.
    pub(crate) fn compile(
        &self,
        target: Target,
        flags: &[&str],
        entries: &[Entry],
    ) -> Result<(Vec<u8>, String)> {
        let (shell, recipe) = (Shell::new()?, recipe(target));
        // Cargo's own lock does not cover the files that are written before it and read after it.
        let _turn = folder::lock(&self.folder(target), &self.name)?;
        let attributes = self.folder(target).join(format!("{}.csv", self.name));
        let lines = entries.iter().flat_map(|entry| {
            let limit = format!("{}{}", recipe.workgroup_attribute, entry.max_workgroup);
            let all =
                recipe.attributes.iter().map(|&attribute| attribute.to_owned()).chain([limit]);
            all.map(|attribute| format!("{},{attribute}\n", entry.name))
        });
        shell.write_file(&attributes, lines.collect::<String>())?;
        let (code, emit) = match target.spec().vendor {
            Vendor::Amd => (self.output(target, "", "elf"), None),
            Vendor::Nvidia => {
                // Cargo keeps a build for each set of flags, and writes nothing if that one is fresh.
                let variant = BuildHasherDefault::<DefaultHasher>::default().hash_one(flags);
                let assembly = self.folder(target).join(format!("{}-{variant:x}.ptx", self.name));
                let emit = format!("--emit=asm={}", assembly.display());
                (assembly, Some(emit))
            }
        };
        let command = (self.cargo(&shell, "rustc", target))
            .args(["--crate-type", recipe.crate_type, "--"])
            .args(flags)
            .args(emit)
            .arg(format!("-Cllvm-args=-forceattrs-csv-path={}", attributes.display()));
        let output = command.ignore_status().output()?;
        let messages = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(
            output.status.success(),
            "compiling for {} failed\n\n{messages}",
            target.spec().name
        );
        Ok((shell.read_binary_file(code)?, messages))
    }

    /// Runs clippy for `target` with these `flags`, and fails on a warning.
    pub fn clippy(&self, target: Target, flags: &[&str]) -> Result<()> {
        // `cargo clippy` would check `core` and the other dependencies, although they are built.
        Ok(self
            .cargo(&Shell::new()?, "rustc", target)
            .env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver")
            .args(["--", "-Zno-codegen", "-Dwarnings"])
            .args(flags)
            .run()?)
    }

    /// Runs rustdoc for `target`, fails on a warning, and gives the library's folder of pages.
    pub fn document(&self, target: Target) -> Result<PathBuf> {
        let (shell, name) = (Shell::new()?, target.spec().name);
        let flags = format!("-Dwarnings\x1f-Ctarget-cpu={name}\x1f--cfg=processor={name:?}");
        self.cargo(&shell, "doc", target)
            .arg("--no-deps")
            .env("CARGO_ENCODED_RUSTDOCFLAGS", flags)
            .run()?;
        Ok(self.folder(target).join(recipe(target).triple).join("doc").join(&self.name))
    }

    /// One of the files that cargo leaves for the library.
    pub(crate) fn output(&self, target: Target, prefix: &str, extension: &str) -> PathBuf {
        let name = format!("{prefix}{}.{extension}", self.name);
        self.folder(target).join(recipe(target).triple).join("kernels").join(name)
    }

    /// One for each target, so that their builds do not wait for each other.
    fn folder(&self, target: Target) -> PathBuf {
        self.folder.join(target.spec().name)
    }

    fn cargo<'a>(&self, shell: &'a Shell, subcommand: &str, target: Target) -> Cmd<'a> {
        let (Self { manifest, .. }, recipe) = (self, recipe(target));
        let cargo = env::var_os("CARGO").unwrap_or_else(|| "cargo".into());
        let name = target.spec().name;
        let (processor, cfg) =
            (format!("-Ctarget-cpu={name}"), format!("--cfg=processor={name:?}"));
        let flags = [COMMON_FLAGS, &[&processor, &cfg], recipe.flags, own_flags(target)].concat();
        cmd!(shell, "{cargo} {subcommand} --quiet --manifest-path {manifest}")
            .args(["--profile", "kernels", "-Zbuild-std=core", "--target", recipe.triple])
            .env("CARGO_TARGET_DIR", self.folder(target))
            .env("CARGO_BUILD_BUILD_DIR", self.folder(target))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
            .quiet()
    }
}
