//! Refuses AMD code that the thin HSA binding could not launch correctly.

use anyhow::{Context, Result, bail, ensure};
use ferrotile_device::entry::Kind;
use ferrotile_device::target::Target;
use ferrotile_emulator::code_object::CodeObject;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};
use serde::Deserialize;

use super::{Entry, WHY_CALL, WHY_FLAT, WHY_MEMORY};

type Elf<'a> = ElfFile64<'a, LittleEndian>;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Clone, Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    args: Vec<Argument>,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch: u32,
    #[serde(rename = ".uses_dynamic_stack", default)]
    dynamic_stack: bool,
    #[serde(rename = ".group_segment_fixed_size")]
    static_lds: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_workgroup: u32,
    #[serde(rename = ".vgpr_count")]
    vgprs: u32,
    #[serde(rename = ".sgpr_count")]
    sgprs: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

/// What a kernel takes of a compute unit.
pub struct Resources {
    /// Vector registers.
    pub vgprs: u32,
    /// Scalar registers.
    pub sgprs: u32,
    /// The size of its code.
    pub code_bytes: u64,
}

impl Resources {
    /// A SIMD has 32768 vector registers at least, handed out 512 at a time, and room for 512 threads.
    pub fn waves_per_simd(&self, target: Target) -> u32 {
        let wave = target.spec().wave_size;
        (32768 / (self.vgprs.max(1) * wave).next_multiple_of(512)).min(512 / wave)
    }
}

pub(super) fn audit(target: Target, bytes: &[u8], entries: &[Entry]) -> Result<()> {
    let elf = Elf::parse(bytes)?;
    let header = elf.elf_header();
    let (flags, version) = (header.e_flags(LittleEndian), header.e_ident.abi_version);
    // Those of code object versions 6 and 5.
    let expected = (target.spec().elf_flags, if target.is_generic() { 4 } else { 3 });
    ensure!((flags, version) == expected, "it has flags {flags:#x} and ABI {version}");
    let mut stray = None;
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        let name = symbol.name()?;
        ensure!(!symbol.is_undefined() || name.is_empty(), "{name} is undefined: {WHY_CALL}");
        if symbol.kind() == SymbolKind::Text && entries.iter().all(|entry| entry.name != name) {
            stray = Some(name);
        }
    }
    let (metadata, object) = (metadata(&elf)?, CodeObject::load(bytes)?);
    let audit = |entry: &Entry| {
        let kernel = object.kernel(&entry.name).context("it has no descriptor")?;
        let lines: Vec<_> = object.disassemble_kernel(kernel).collect();
        if let Some(name) = stray.filter(|_| lines.iter().any(|line| line.text.contains("pc_b64")))
        {
            bail!("it calls {name}: {WHY_CALL}");
        }
        check_metadata(entry, find(&metadata, &entry.name)?)?;
        // The emulator executes no flat or scratch access, and no instruction that it does not know.
        if let Some(line) = lines.iter().find(|line| !line.is_supported) {
            let (address, text) = (line.address, &line.text);
            // The emulator does not name the instructions of this encoding that it lacks.
            ensure!(
                !text.starts_with(if target == Target::Gfx12 {
                    ".long 0xec"
                } else {
                    ".long 0xdc"
                }),
                "it has a flat access at {address:#x}: {WHY_FLAT}"
            );
            bail!("it has `{text}` at {address:#x}, which the emulator cannot execute or check");
        }
        // LLVM makes this of a product that is narrowed to f16, although -0 + 0 is +0.
        let adds_zero = |text: &str| {
            (text.starts_with("v_fma_mixlo_f16") || text.starts_with("v_fma_mixhi_f16"))
                && text.split(' ').nth(4) == Some("0")
        };
        if let Some(line) = lines.iter().find(|line| adds_zero(&line.text)) {
            bail!("`{}` at {:#x} loses a zero's sign: fence the product", line.text, line.address);
        }
        if let Some((line, fault)) = object.errata(kernel).first() {
            bail!("the GPU can get `{}` at {:#x} wrong: {fault}", line.text, line.address);
        }
        let misses = object.wait_state_misses(kernel);
        misses.first().map_or(Ok(()), |miss| bail!("it lacks wait states: {miss}"))
    };
    entries
        .iter()
        .try_for_each(|entry| audit(entry).with_context(|| format!("in {}", entry.name)))?;
    stray.map_or(Ok(()), |name| bail!("{name} is a function but no kernel: {WHY_CALL}"))
}

/// What each of the kernels with these `names` uses.
pub fn resources<'a>(bytes: &[u8], names: impl Iterator<Item = &'a str>) -> Result<Vec<Resources>> {
    let elf = Elf::parse(bytes)?;
    let metadata = metadata(&elf)?;
    let of = |name| {
        let code = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name));
        let KernelMetadata { vgprs, sgprs, .. } = *find(&metadata, name)?;
        Ok(Resources { vgprs, sgprs, code_bytes: code.context("a kernel has no code")?.size() })
    };
    names.map(of).collect()
}

fn find<'a>(metadata: &'a [KernelMetadata], name: &str) -> Result<&'a KernelMetadata> {
    metadata
        .iter()
        .find(|found| found.name == name)
        .with_context(|| format!("{name} has no metadata"))
}

/// The most vector registers that a kernel of any code object uses.
pub fn most_vgprs(bytes: &[u8]) -> Result<u32> {
    let kernels = metadata(&Elf::parse(bytes)?)?;
    kernels.iter().map(|kernel| kernel.vgprs).max().context("it has no kernel")
}

fn metadata(elf: &Elf<'_>) -> Result<Vec<KernelMetadata>> {
    for segment in elf.elf_program_headers() {
        for note in segment.notes(LittleEndian, elf.data())?.into_iter().flatten() {
            let note = note?;
            if note.n_type(LittleEndian) == NT_AMDGPU_METADATA {
                return Ok(rmp_serde::from_slice::<Metadata>(note.desc())?.kernels);
            }
        }
    }
    bail!("it has no metadata note")
}

fn check_metadata(entry: &Entry, found: &KernelMetadata) -> Result<()> {
    ensure!(found.scratch == 0, "it uses {} bytes of scratch memory: {WHY_MEMORY}", found.scratch);
    ensure!(!found.dynamic_stack, "it uses a stack in scratch memory: {WHY_CALL}");
    ensure!(found.static_lds == 0, "it has static LDS, which would overlap the dynamic part");
    ensure!(
        found.max_workgroup == entry.max_workgroup,
        "it was compiled for workgroups of {}, not {}",
        found.max_workgroup,
        entry.max_workgroup
    );
    if let Some(hidden) = found.args.iter().find(|argument| argument.kind.starts_with("hidden")) {
        bail!("it has the hidden argument {}", hidden.kind);
    }
    let mut end = 0usize;
    let expected: Vec<_> = (entry.arguments.iter())
        .map(|&kind| {
            let (offset, size) = (end.next_multiple_of(kind.size()), kind.size());
            end = offset + size;
            let kind = if kind == Kind::Pointer { "global_buffer" } else { "by_value" };
            Argument { offset, size, kind: kind.into() }
        })
        .collect();
    ensure!(
        found.args == expected,
        "its argument layout is {:?}, but the host's is {expected:?}",
        found.args
    );
    Ok(())
}
