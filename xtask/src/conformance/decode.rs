//! Compares the emulator's decoder with LLVM's disassembler.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use ferrotile_device::target::{Target, Vendor};
use ferrotile_emulator::Processor::{self, Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_emulator::code_object::CodeObject;
use xshell::{Shell, cmd};

use super::tools::require;
use crate::kernels::bundles;

const TRIPLE: &str = "-triple=amdgcn-amd-amdhsa";

/// The emulator's test kernels: the source in `emulator/tests`, which has its `.hsaco` beside it,
/// and what it contains in order to be refused.
const TEST_KERNELS: &[(Processor, &str, &[&str])] = &[
    (
        Gfx942,
        "machine/kernels/kernels.s",
        &["flat_load_dword", "scratch_load_dword", "v_mfma_f32_16x16x16_f16"],
    ),
    (Gfx90a, "cdna/kernels/gfx90a.s", &[]),
    (Gfx950, "cdna/kernels/gfx950.s", &[]),
    (Gfx1100, "machine/kernels/rdna/gfx1100.s", &[]),
    (Gfx1201, "machine/kernels/rdna/gfx1201.s", &[]),
];

/// Checks the emulator's own test kernels, then the shipped ones. `sh` is in the workspace's root.
pub fn check(sh: &Shell) -> Result<()> {
    require(sh, "llvm-objdump-22", "llvm-22")?;
    require(sh, "ld.lld-22", "lld-22")?;
    let folder = sh.create_dir("target/conformance/decode")?;
    for &(processor, source, planted) in TEST_KERNELS {
        let source = Path::new("emulator/tests").join(source);
        let (includes, committed) = (source.with_file_name(""), source.with_extension("hsaco"));
        let [object, linked] =
            ["o", "hsaco"].map(|end| folder.join(format!("test-{processor}.{end}")));
        let name = processor.name();
        cmd!(
            sh,
            "llvm-mc-22 {TRIPLE} -mcpu={name} -filetype=obj -I{includes} {source} -o {object}"
        )
        .quiet()
        .run()?;
        cmd!(sh, "ld.lld-22 -shared {object} -o {linked}").quiet().run()?;
        cmd!(sh, "llvm-objcopy-22 -R .comment {linked}").quiet().run()?;
        ensure!(
            sh.read_binary_file(&committed).ok() == Some(sh.read_binary_file(&linked)?),
            "the emulator's test kernels differ from their source; copy {} to {}",
            linked.display(),
            committed.display()
        );
        println!("{name} test kernels: {}", compare(sh, &linked, planted)?);
    }
    for bundle in Target::of(Vendor::Amd).flat_map(bundles) {
        let name = format!("{}-{}", bundle.target.spec().name, bundle.family.name);
        let path = folder.join(format!("{name}.hsaco"));
        sh.write_file(&path, bundle.code()?)?;
        println!("{name}: {}", compare(sh, &path, &[]).context(name.clone())?);
    }
    Ok(())
}

/// Requires the same instructions at the same addresses, all executable but for the mnemonics in
/// `refused`. Returns a summary.
pub(super) fn compare(sh: &Shell, path: &Path, refused: &[&str]) -> Result<String> {
    let code = CodeObject::load(&sh.read_binary_file(path)?)?;
    let objdump = cmd!(sh, "llvm-objdump-22 --disassemble --disassemble-zeroes {path}");
    let mut objdump = Command::from(objdump).stdout(Stdio::piped()).spawn()?;
    let listing = BufReader::new(objdump.stdout.take().context("the output is piped")?);
    let listing = listing.lines().map_while(Result::ok).filter_map(|line| parse(&line));
    let summary = compare_lines(sh, &code, listing, refused);
    let status = objdump.wait()?;
    let summary = summary?;
    ensure!(status.success(), "llvm-objdump failed on {}", path.display());
    Ok(summary)
}

fn compare_lines(
    sh: &Shell,
    code: &CodeObject,
    mut listing: impl Iterator<Item = (u64, String)>,
    refused: &[&str],
) -> Result<String> {
    let (mut count, mut mnemonics, mut spellings) = (0, BTreeSet::new(), BTreeSet::new());
    for line in code.disassemble() {
        let address = line.address;
        let (at, theirs) =
            listing.next().with_context(|| format!("LLVM ends before {address:#x}"))?;
        ensure!(
            at == address,
            "LLVM has `{theirs}` at {at:#x}, but the emulator is at {address:#x}"
        );
        let mnemonic = theirs.split(' ').next().unwrap_or_default();
        let is_executable = line.is_supported || refused.contains(&mnemonic);
        ensure!(is_executable, "the emulator cannot execute `{theirs}` at {address:#x}");
        if !mnemonics.contains(mnemonic) {
            mnemonics.insert(mnemonic.to_owned());
        }
        if line.is_supported && line.text != theirs {
            spellings.insert([line.text, theirs]);
        }
        count += 1;
    }
    if let Some((address, theirs)) = listing.next() {
        bail!("the emulator has no instruction at {address:#x}, where LLVM has `{theirs}`");
    }
    ensure!(count > 0, "there is no instruction");
    compare_encodings(sh, code.processor(), &spellings)?;
    Ok(format!("{count} instructions of {} opcodes decode as in LLVM", mnemonics.len()))
}

/// The address and text of a line such as `\tv_mov_b32_e32 v0, 1 // 000000001E00: 7E000281`.
fn parse(line: &str) -> Option<(u64, String)> {
    let (text, comment) = line.strip_prefix('\t')?.split_once("// ")?;
    let address = u64::from_str_radix(comment.split_once(':')?.0, 16).ok()?;
    Some((address, text.trim_end().replace("_e32 ", " ").replace("_e64 ", " ")))
}

/// Requires that the emulator's text and LLVM's assemble alike. They may spell an operand in two
/// ways: a swizzle by name or by number, or a constant with a literal's word that it does not need.
fn compare_encodings(
    sh: &Shell,
    processor: Processor,
    pairs: &BTreeSet<[String; 2]>,
) -> Result<()> {
    let source =
        String::from_iter(pairs.iter().flatten().map(|text| text.replace(" lit(", " (") + "\n"));
    let name = processor.name();
    let output =
        cmd!(sh, "llvm-mc-22 {TRIPLE} -mcpu={name} -show-encoding").stdin(source).read()?;
    let encodings = Vec::from_iter(output.lines().filter_map(|line| line.split_once("encoding:")));
    ensure!(encodings.len() == 2 * pairs.len(), "llvm-mc left out an encoding");
    for ([ours, theirs], [a, b]) in pairs.iter().zip(encodings.as_chunks().0) {
        ensure!(a.1 == b.1, "LLVM has `{theirs}` but the emulator `{ours}`");
    }
    Ok(())
}
