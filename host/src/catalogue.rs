//! The kernels that ferrotile ships, as a module.

use std::io::Read;

use ferrotile_device::catalogue::{KERNELS, Operation};
use ferrotile_device::target::Target;

use crate::runtime::module::{Kernel, Module, damaged};
use crate::{Error, Result};

/// For each target that is included, a compressed file from the folder that the build script chose.
macro_rules! embedded {
    ($($target:ident $file:literal)*) => {
        [$(cfg_select! {
            stale_kernels => &[],
            _ => match Target::$target.is_included() {
                true => include_bytes!(concat!(env!("FERROTILE_KERNELS"), "/", $file, ".zst")),
                false => &[],
            },
        }),*]
    };
}

const NAMES: [&str; KERNELS.len()] = {
    let (mut names, mut index) = ([""; KERNELS.len()], 0);
    while index < names.len() {
        names[index] = KERNELS[index].name;
        index += 1;
    }
    names
};

/// The shipped kernels, in the catalogue's order.
pub static BUILT_IN: Module = Module::packed(
    &NAMES,
    embedded! {
        Gfx90a "gfx90a.hsaco" Gfx942 "gfx942.hsaco" Gfx950 "gfx950.hsaco"
        Gfx11 "gfx11-generic.hsaco" Gfx12 "gfx12-generic.hsaco" Sm80 "sm_80.ptx" Sm90 "sm_90.ptx"
    },
    decompress,
);

fn decompress(compressed: &[u8]) -> Result<Vec<u8>> {
    if cfg!(stale_kernels) {
        return Err(Error::Runtime(
            "the kernels were built from another version of their source: run `cargo xtask \
             build-kernels`, and build this program again"
                .into(),
        ));
    }
    let mut bytes = Vec::new();
    if compressed.is_empty() {
        return Ok(bytes);
    }
    ruzstd::decoding::StreamingDecoder::new(compressed)
        .map_err(std::io::Error::other)
        .and_then(|mut decoder| decoder.read_to_end(&mut bytes))
        .map_err(damaged)?;
    if bytes.is_empty() {
        return Err(Error::Runtime(
            "the kernels' source has changed, and only other targets have been built since: run \
             `cargo xtask build-kernels`, and build this program again"
                .into(),
        ));
    }
    Ok(bytes)
}

/// The kernel that is exactly `operation`.
pub(crate) fn kernel(operation: Operation) -> Result<Kernel> {
    let found = find(|shipped| (shipped == operation).then_some(()));
    Ok(found.ok_or_else(|| Error::Runtime(format!("the catalogue lacks {operation:?}")))?.0)
}

/// Whether a kernel is exactly `operation`.
pub(crate) fn has(operation: Operation) -> bool {
    KERNELS.iter().any(|kernel| kernel.operation == operation)
}

/// The first kernel for which `choose` has an answer, and that answer.
pub(crate) fn find<T>(choose: impl Fn(Operation) -> Option<T>) -> Option<(Kernel, T)> {
    all().find_map(|(kernel, operation)| Some((kernel, choose(operation)?)))
}

/// Each kernel, and what it computes.
pub(crate) fn all() -> impl Iterator<Item = (Kernel, Operation)> {
    BUILT_IN.kernels().map(|kernel| (kernel, KERNELS[kernel.index].operation))
}

/// The kernels that `target` has.
pub fn kernels_of(target: Target) -> impl Iterator<Item = Kernel> {
    BUILT_IN.kernels().filter(move |kernel| KERNELS[kernel.index].signature(target).is_some())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_target_that_was_not_built_asks_for_a_build() {
        let empty_frame = [0x28, 0xb5, 0x2f, 0xfd, 0x20, 0, 1, 0, 0];
        let error = super::decompress(&empty_frame).unwrap_err().to_string();
        assert!(error.contains("only other targets") && error.contains("build-kernels"), "{error}");
    }
}
