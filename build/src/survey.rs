//! Learns which kernels a crate has, from a build in which `#[kernel]` exports their parameters.

use anyhow::{Context, Error, Result};
use ferrotile_device::parameter::{Kernel, Type};
use ferrotile_device::target::Target;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::audit::Entry;

/// What makes `#[kernel]` do that.
pub const FLAGS: &[&str] = &["--cfg=ferrotile_survey"];

/// The entry points of `kernels` on `target`.
pub fn entries(kernels: &[Kernel<'_>], target: Target) -> Vec<Entry> {
    let of = |kernel: &Kernel<'_>| {
        let (kinds, max_workgroup) = (kernel.kinds(), kernel.threads(target));
        Vec::from_iter(kernel.entries().map(|name| Entry {
            name,
            arguments: kinds.as_slice().into(),
            max_workgroup,
        }))
    };
    kernels.iter().flat_map(of).collect()
}

/// The instances that `elf` describes, by name. Each has a symbol `kernel.NAME.INSTANCE.PARAMETER...`, which
/// holds the rows of its group, and then the parameters' types.
pub fn kernels(elf: &[u8]) -> Result<Vec<Kernel<'_>>> {
    let (elf, mut kernels) = (object::File::parse(elf)?, Vec::new());
    for symbol in elf.dynamic_symbols() {
        let Some(names) = symbol.name()?.strip_prefix("kernel.") else { continue };
        let mut names = names.split('.');
        let (name, instance) = names.next().zip(names.next()).context("a kernel has no name")?;
        let section = elf.section_by_index(symbol.section_index().context("no section")?)?;
        let bytes = section.data_range(symbol.address(), symbol.size())?.unwrap_or_default();
        let words: Vec<_> =
            bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
        let ([tile_rows, ..], types) =
            words.as_chunks::<4>().0.split_first().context("a kernel has no types")?;
        let parameters = names
            .zip(types)
            .map(|(name, &words)| Ok((name, Type::try_from(words).map_err(Error::msg)?)));
        kernels.push(Kernel {
            name,
            instance,
            tile_rows: *tile_rows,
            parameters: parameters.collect::<Result<_>>()?,
        });
    }
    kernels.sort_by_key(|kernel| (kernel.name, kernel.instance));
    Ok(kernels)
}
