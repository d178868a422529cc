//! Which target's code a GPU runs.

use ferrotile_device::target::{Target, Vendor};

use super::setting;
use crate::{DeviceId, Error, Result};

/// The processor in an ISA's name, such as `gfx942:sramecc+:xnack-`, and its target. The kernels
/// leave XNACK and SRAM ECC open, so those features do not matter.
pub(super) fn amd(id: DeviceId, name: &str, isa: &str) -> Result<(String, Target)> {
    let processor = isa.rsplit("--").next().and_then(|rest| rest.split(':').next());
    let processor = processor.unwrap_or_default();
    let target = first(id, name, processor, Target::named(processor).as_slice())?;
    Ok((processor.into(), target))
}

/// The same for a compute capability. Hopper runs Ampere's code too, if that is asked for.
pub(super) fn nvidia(
    id: DeviceId,
    name: &str,
    [major, minor]: [i32; 2],
) -> Result<(String, Target)> {
    let parse = |text: &str| Target::of(Vendor::Nvidia).find(|target| target.spec().name == text);
    let asked = setting("FERROTILE_CUDA_TARGET", "sm_80 or sm_90", parse)?;
    let (architecture, mut targets) = (format!("sm_{major}{minor}"), runnable([major, minor]));
    if let Some(asked) = asked.filter(|_| !targets.is_empty()) {
        targets.retain(|&target| target == asked);
        if targets.is_empty() {
            return Err(Error::Unavailable(format!(
                "{id} ({name}) is a {architecture}, and cannot run the code that FERROTILE_CUDA_TARGET names"
            )));
        }
    }
    let target = first(id, name, &architecture, &targets)?;
    Ok((architecture, target))
}

/// With the quickest first.
fn runnable(capability: [i32; 2]) -> Vec<Target> {
    match capability {
        [9, 0] => vec![Target::Sm90, Target::Sm80],
        [(8..), _] => vec![Target::Sm80],
        _ => Vec::new(),
    }
}

/// The first of a GPU's `targets` that this program has code for.
fn first(id: DeviceId, name: &str, architecture: &str, targets: &[Target]) -> Result<Target> {
    targets.iter().copied().find(|target| target.is_included()).ok_or_else(|| {
        let reason = match targets.first() {
            Some(target) => {
                format!("ferrotile was built without its `{}` feature", target.spec().name)
            }
            None => format!("the kernels are built for {}", Target::ALL.map(describe).join(", ")),
        };
        Error::Unavailable(format!("{id} ({name}) is a {architecture}, and {reason}"))
    })
}

fn describe(target: Target) -> String {
    let spec = target.spec();
    let members =
        if target.is_generic() { spec.processors.join(" ") + ": " } else { String::new() };
    format!("{} ({members}{})", spec.name, spec.cards)
}

/// What an error calls the loading of an AMD `target`'s code. A runtime that is too old for it says
/// only that the code is invalid.
pub(super) fn loading(target: Target) -> String {
    let (name, [major, minor]) = (target.spec().name, target.spec().rocm);
    format!("loading the {name} code object (for ROCm {major}.{minor} or later)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_gets_its_target() {
        let id = DeviceId::Auto;
        for (capability, target) in [
            ([8, 0], Target::Sm80),
            ([8, 6], Target::Sm80),
            ([8, 9], Target::Sm80),
            ([9, 0], Target::Sm90),
            ([10, 0], Target::Sm80),
            ([12, 0], Target::Sm80),
        ] {
            assert_eq!(runnable(capability)[0], target);
        }
        for (isa, target) in [
            ("amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-", Target::Gfx90a),
            ("gfx950:sramecc+:xnack-", Target::Gfx950),
            ("amdgcn-amd-amdhsa--gfx1151", Target::Gfx11),
            ("gfx1200", Target::Gfx12),
        ] {
            assert_eq!(amd(id, "", isa).unwrap().1, target);
        }
    }

    #[test]
    fn an_unsupported_card_is_told_the_others() {
        let id = DeviceId::Auto;
        for (refusal, own) in
            [(nvidia(id, "T4", [7, 5]), "sm_75"), (amd(id, "RX 6800", "gfx1030"), "gfx1030")]
        {
            let message = refusal.unwrap_err().to_string();
            for words in [own, "gfx90a", "MI300", "gfx950", "gfx1151", "gfx1201", "A100", "H100"] {
                assert!(message.contains(words), "{message}");
            }
        }
    }
}
