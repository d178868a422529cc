//! The kernels that ferrotile ships, as a module for each family.

use std::collections::HashMap;
use std::io::Read;
use std::sync::LazyLock;

use ferrotile_device::bundle::{self, Shipped};
use ferrotile_device::family::Family;
use ferrotile_device::kernels::FAMILIES;
use ferrotile_device::target::Target;

use crate::runtime::module::{Kernel, Module, damaged, left_out};
use crate::{Error, Result};

/// The bundle of a `family` for `target`. The linker drops those of a target that is not included.
fn embedded(family: &str, target: Target) -> Result<Option<&'static [u8]>> {
    macro_rules! crates {
        ($($target:ident $name:ident)*) => {
            match target {
                $(Target::$target => const { if Target::$target.is_included() { Some(&$name::BUNDLES) } else { None } },)*
            }
        };
    }
    let bundles = crates! {
        Gfx90a ferrotile_gfx90a Gfx942 ferrotile_gfx942 Gfx950 ferrotile_gfx950 Gfx11 ferrotile_gfx11_generic
        Gfx12 ferrotile_gfx12_generic Sm80 ferrotile_sm_80 Sm90 ferrotile_sm_90
    };
    Ok(bundles.ok_or_else(|| left_out(target))?.get_file(family).map(|file| file.contents()))
}

/// The part of a family's `bundle` that has the kernel with this `name`, or else its first.
fn unpack(family: &Family, bundle: Option<&[u8]>, name: &str) -> Result<Vec<u8>> {
    let bundle = bundle.map(bundle::read::<Shipped<'_>>).transpose().map_err(damaged)?;
    let Some(Shipped { parts, .. }) = bundle.filter(|it| it.fingerprint == family.fingerprint)
    else {
        return Err(Error::Runtime(format!(
            "the {} kernels were built from another version of their source: run `cargo xtask build-kernels`, \
             and build this program again",
            family.name
        )));
    };
    let part = parts.iter().find(|part| part.names.contains(&name)).or(parts.first());
    let mut bytes = Vec::new();
    ruzstd::decoding::StreamingDecoder::new(part.map_or(&[][..], |part| part.code))
        .map_err(std::io::Error::other)
        .and_then(|mut decoder| decoder.read_to_end(&mut bytes))
        .map_err(damaged)?;
    Ok(bytes)
}

static MODULES: LazyLock<Vec<Module>> = LazyLock::new(|| {
    let module = |family: &'static Family| {
        let names = family.entries(Target::Gfx942).map(|(name, _)| name.into()).collect();
        Module::new(
            names,
            Box::new(move |target, name| unpack(family, embedded(family.name, target)?, name)),
        )
    };
    FAMILIES.iter().map(module).collect()
});

/// Each family's name, and its module.
pub fn families() -> impl Iterator<Item = (&'static str, &'static Module)> {
    FAMILIES.iter().map(|family| family.name).zip(&*MODULES)
}

/// The module of the family with this `name`. It panics if there is none.
pub fn family(name: &str) -> &'static Module {
    families().find(|&(found, _)| found == name).expect("a family has that name").1
}

/// The kernel with this `name`, which is in a table of instances.
pub(crate) fn named(name: &str) -> Kernel {
    static BY_NAME: LazyLock<HashMap<&str, Kernel>> = LazyLock::new(|| {
        MODULES.iter().flat_map(Module::kernels).map(|kernel| (kernel.name(), kernel)).collect()
    });
    BY_NAME[name]
}

/// The first kernel among `instances` for which `choose` has an answer, and that answer.
pub(crate) fn find<I: Copy, T>(
    instances: &[(&str, I)],
    choose: impl Fn(I) -> Option<T>,
) -> Option<(Kernel, T)> {
    let (name, answer) =
        instances.iter().find_map(|&(name, instance)| Some((name, choose(instance)?)))?;
    Some((named(name), answer))
}

/// The kernel among `instances` that is exactly `wanted`.
pub(crate) fn kernel<I: Copy + PartialEq + std::fmt::Debug>(
    instances: &[(&str, I)],
    wanted: I,
) -> Result<Kernel> {
    let found = find(instances, |instance| (instance == wanted).then_some(()));
    Ok(found.ok_or_else(|| Error::Runtime(format!("the catalogue lacks {wanted:?}")))?.0)
}

/// The kernels that `target` has.
pub fn kernels_of(target: Target) -> impl Iterator<Item = Kernel> {
    FAMILIES.iter().flat_map(move |family| family.kernels(target)).map(|(name, _)| named(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_that_is_stale_or_missing_asks_for_a_build() {
        let stale =
            bundle::write(&Shipped { fingerprint: "old", is_tight: true, parts: Vec::new() })
                .unwrap();
        for bundle in [Some(&stale[..]), None] {
            let error = unpack(&FAMILIES[0], bundle, "").unwrap_err().to_string();
            assert!(error.contains(FAMILIES[0].name) && error.contains("build-kernels"), "{error}");
        }
    }
}
