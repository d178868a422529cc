//! Reads an AMDGPU ELF, trusting none of it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader, SectionTable, Sym};
use object::{LittleEndian as LE, elf};
use serde::Deserialize;

use super::{Argument, CodeObject, Descriptor, Function, Kernel, LoadError};
use crate::Processor;
use crate::memory::Region;

type Header = elf::FileHeader64<LE>;
type Segment = elf::ProgramHeader64<LE>;

const MAX_IMAGE_BYTES: u64 = 1 << 30;
const ELFOSABI_AMDGPU_HSA: u8 = 64;
const NT_AMDGPU_METADATA: u32 = 32;
const R_AMDGPU_RELATIVE64: u32 = 13;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".symbol")]
    symbol: String,
    #[serde(rename = ".max_flat_workgroup_size")]
    max_flat_workgroup_size: u32,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
}

fn malformed(reason: impl ToString) -> LoadError {
    LoadError::Malformed(reason.to_string())
}

pub(super) fn load(bytes: &[u8], processors: &[Processor]) -> Result<CodeObject, LoadError> {
    let header = Header::parse(bytes).map_err(malformed)?;
    let processor = check_header(header, processors)?;
    let segments = header.program_headers(LE, bytes).map_err(malformed)?;
    let sections = header.sections(LE, bytes).map_err(malformed)?;
    let region = map_segments(segments, bytes)?;
    let kernels = find_kernels(&sections, bytes, &region, &read_metadata(segments, bytes)?)?;
    relocate(&sections, bytes, &region)?;
    let functions = find_functions(processor, &sections, segments, bytes)?;
    Ok(CodeObject { processor, region, kernels, functions })
}

/// The first of `processors` that runs the file.
fn check_header(header: &Header, processors: &[Processor]) -> Result<Processor, LoadError> {
    let ident = header.e_ident();
    if !header.is_little_endian()
        || header.e_machine(LE) != elf::EM_AMDGPU
        || ident.os_abi != ELFOSABI_AMDGPU_HSA
    {
        return Err(malformed("not an amdgcn-amd-amdhsa ELF"));
    }
    if header.e_type(LE) != elf::ET_DYN {
        return Err(malformed("not linked as a shared object"));
    }
    if !(2..=4).contains(&ident.abi_version) {
        return Err(malformed("not code object version 4, 5 or 6"));
    }
    let (flags, version) = (header.e_flags(LE), ident.abi_version + 2);
    let found = processors.iter().find(|processor| processor.runs(flags, version));
    found.copied().ok_or(LoadError::WrongTarget { flags })
}

fn map_segments(segments: &[Segment], bytes: &[u8]) -> Result<Arc<Region>, LoadError> {
    let loaded = || segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
    let size = loaded().map(|s| s.p_vaddr(LE).saturating_add(s.p_memsz(LE))).max();
    let size = size.filter(|size| (1..=MAX_IMAGE_BYTES).contains(size));
    let size = size.ok_or_else(|| malformed("its segments are empty or too large"))? as usize;
    let region = Region::device(size)?;
    region.fill(region.address(), size, 0)?;
    for segment in loaded() {
        let data = segment.data(LE, bytes).map_err(|()| malformed("a segment is cut short"))?;
        region.write(region.address() + segment.p_vaddr(LE), data).map_err(malformed)?;
    }
    Ok(region)
}

/// The metadata of each descriptor symbol.
fn read_metadata(
    segments: &[Segment],
    bytes: &[u8],
) -> Result<HashMap<String, KernelMetadata>, LoadError> {
    let mut metadata = HashMap::new();
    for segment in segments {
        for note in segment.notes(LE, bytes).map_err(malformed)?.into_iter().flatten() {
            let note = note.map_err(malformed)?;
            if note.name() == b"AMDGPU" && note.n_type(LE) == NT_AMDGPU_METADATA {
                let mut reader = rmp_serde::Deserializer::from_read_ref(note.desc());
                reader.set_max_depth(16);
                let kernels = Metadata::deserialize(&mut reader).map_err(malformed)?.kernels;
                metadata.extend(kernels.into_iter().map(|kernel| (kernel.symbol.clone(), kernel)));
            }
        }
    }
    Ok(metadata)
}

fn find_kernels(
    sections: &SectionTable<Header>,
    bytes: &[u8],
    region: &Region,
    metadata: &HashMap<String, KernelMetadata>,
) -> Result<Vec<Kernel>, LoadError> {
    let symbols = sections.symbols(LE, bytes, elf::SHT_DYNSYM).map_err(malformed)?;
    let mut kernels = Vec::new();
    for symbol in symbols.iter().skip(1) {
        let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(malformed)?);
        if symbol.is_undefined(LE) {
            return Err(LoadError::UndefinedSymbol(name.into_owned()));
        }
        let Some(kernel_name) = name.strip_suffix(".kd") else { continue };
        let address = region.address().wrapping_add(symbol.st_value(LE));
        let mut descriptor = [0; 64];
        if !address.is_multiple_of(64) || region.read(address, &mut descriptor).is_err() {
            return Err(malformed(format!("{name} is misaligned or outside the segments")));
        }
        let descriptor = Descriptor::parse(&descriptor);
        let entry = address.wrapping_add_signed(descriptor.entry_offset);
        if !entry.is_multiple_of(256) || !region.contains(entry, 4) {
            return Err(malformed(format!("{name} has a bad entry point")));
        }
        let about =
            metadata.get(&*name).ok_or_else(|| malformed(format!("{name} has no metadata")))?;
        kernels.push(Kernel {
            name: kernel_name.to_owned(),
            address,
            descriptor,
            max_flat_workgroup_size: about.max_flat_workgroup_size,
            arguments: about.arguments.clone(),
        });
    }
    kernels.sort_by_key(|kernel| kernel.address);
    Ok(kernels)
}

/// A function runs from its symbol to the next, or to the end of its segment.
fn find_functions(
    processor: Processor,
    sections: &SectionTable<Header>,
    segments: &[Segment],
    bytes: &[u8],
) -> Result<Vec<Function>, LoadError> {
    let mut starts = BTreeSet::new();
    for table in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
        let symbols = sections.symbols(LE, bytes, table).map_err(malformed)?;
        let functions = symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC);
        starts.extend(functions.map(|symbol| symbol.st_value(LE)));
    }
    let is_code = |s: &&Segment| s.p_type(LE) == elf::PT_LOAD && s.p_flags(LE) & elf::PF_X != 0;
    let code = segments.iter().filter(is_code);
    let code: Vec<_> = code.map(|s| s.p_vaddr(LE)..s.p_vaddr(LE) + s.p_filesz(LE)).collect();
    let function = |&start: &u64| {
        let end = code.iter().find(|segment| segment.contains(&start))?.end;
        let end = starts.range(start + 1..end).next().copied().unwrap_or(end);
        Some(Function::new(processor, start..end))
    };
    Ok(starts.iter().filter_map(function).collect())
}

fn relocate(
    sections: &SectionTable<Header>,
    bytes: &[u8],
    region: &Region,
) -> Result<(), LoadError> {
    let allocated = |s: &&elf::SectionHeader64<LE>| s.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0;
    for section in sections.iter().filter(allocated) {
        let Some((relocations, _)) = section.rela(LE, bytes).map_err(malformed)? else { continue };
        for relocation in relocations {
            let kind = relocation.r_type(LE, false);
            if kind != R_AMDGPU_RELATIVE64 {
                return Err(malformed(format!("relocation type {kind} is not supported")));
            }
            let place = region.address().wrapping_add(relocation.r_offset(LE));
            let value = region.address().wrapping_add_signed(relocation.r_addend(LE));
            region.write(place, &value.to_le_bytes()).map_err(malformed)?;
        }
    }
    Ok(())
}
