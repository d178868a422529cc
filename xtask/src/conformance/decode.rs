//! Compares the emulator's decoder with LLVM's disassembler.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrotile_device::target::Target;
use ferrotile_emulator::code_object::CodeObject;
use xshell::{Shell, cmd};

use super::tools::require;
use crate::kernels::shipped;

const TARGET: [&str; 2] = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942"];
const TEST_KERNELS: &str = "emulator/tests/machine/kernels";
/// What the test kernels contain in order to be refused.
const PLANTED: [&str; 3] = ["flat_load_dword", "scratch_load_dword", "v_mfma_f32_16x16x16_f16"];

/// Checks the shipped kernels, then the emulator's own test kernels. `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    require(sh, "llvm-objdump-22", "llvm-22")?;
    require(sh, "ld.lld-22", "lld-22")?;
    let folder = sh.create_dir("target/conformance/decode")?;
    let path = folder.join("gfx942.hsaco");
    sh.write_file(&path, shipped(Target::Gfx942)?)?;
    println!("shipped kernels: {}", compare(sh, &path, &[])?);

    let (object, linked) = (folder.join("kernels.o"), folder.join("kernels.hsaco"));
    cmd!(
        sh,
        "llvm-mc-22 {TARGET...} -filetype=obj -I{TEST_KERNELS} {TEST_KERNELS}/kernels.s -o {object}"
    )
    .quiet()
    .run()?;
    cmd!(sh, "ld.lld-22 -shared {object} -o {linked}").quiet().run()?;
    cmd!(sh, "llvm-objcopy-22 -R .comment {linked}").quiet().run()?;
    ensure!(
        sh.read_binary_file(&linked)?
            == sh.read_binary_file(format!("{TEST_KERNELS}/kernels.hsaco"))?,
        "the emulator's test kernels differ from their source; copy {} into {TEST_KERNELS}",
        linked.display()
    );
    println!("test kernels: {}", compare(sh, &linked, &PLANTED)?);
    Ok(())
}

/// Requires the same instructions at the same addresses, all executable but for the mnemonics in
/// `refused`. Returns a summary.
pub(super) fn compare(sh: &Shell, path: &Path, refused: &[&str]) -> Result<String> {
    let code = CodeObject::load(&sh.read_binary_file(path)?)?;
    let listing = cmd!(sh, "llvm-objdump-22 --disassemble --disassemble-zeroes {path}").read()?;
    let mut expected: BTreeMap<u64, String> = listing.lines().filter_map(parse).collect();
    let (count, mut mnemonics, mut spellings) = (expected.len(), BTreeSet::new(), BTreeSet::new());
    ensure!(count > 0, "LLVM lists no instruction in {}", path.display());
    for line in code.disassemble() {
        let (address, ours) = (line.address, line.text);
        let theirs = expected.remove(&address);
        let theirs = theirs.with_context(|| format!("LLVM has no instruction at {address:#x}"))?;
        let mnemonic = theirs.split(' ').next().unwrap_or_default().to_owned();
        let is_executable = line.is_supported || refused.contains(&&*mnemonic);
        ensure!(is_executable, "the emulator cannot execute `{theirs}` at {address:#x}");
        if line.is_supported && ours != theirs && spellings.insert((ours.clone(), theirs.clone())) {
            let agree = assemble(sh, &ours).ok() == Some(assemble(sh, &theirs)?);
            ensure!(agree, "at {address:#x}, LLVM has `{theirs}` but the emulator `{ours}`");
        }
        mnemonics.insert(mnemonic);
    }
    if let Some((address, theirs)) = expected.first_key_value() {
        bail!("the emulator has no instruction at {address:#x}, where LLVM has `{theirs}`");
    }
    Ok(format!("{count} instructions of {} opcodes decode as in LLVM", mnemonics.len()))
}

/// The address and text of a line such as `\tv_mov_b32_e32 v0, 1 // 000000001E00: 7E000281`.
fn parse(line: &str) -> Option<(u64, String)> {
    let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
    let address = u64::from_str_radix(comment.split_once(':')?.0, 16).ok()?;
    Some((address, text.replace("_e32 ", " ").replace("_e64 ", " ").trim_end().to_owned()))
}

/// The encoding, to compare two spellings of one operand: a swizzle by name or by number, or a
/// constant that was given a literal's word without needing it.
fn assemble(sh: &Shell, text: &str) -> Result<String> {
    let text = text.replace(" lit(", " (");
    let output = cmd!(sh, "llvm-mc-22 {TARGET...} -show-encoding").stdin(text).read()?;
    Ok(output.split_once("encoding:").context("llvm-mc printed no encoding")?.1.to_owned())
}
