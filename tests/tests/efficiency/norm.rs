//! How the specialised gfx942 norms use memory on aligned rows, from their code and the emulator's
//! counts.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferrotile::DataType::{Bf16, F8E4M3Fnuz, F16, F32, S8};
use ferrotile::Device;
use ferrotile::internal::{self, Emulator};
use ferrotile_device::geometry::vector_len;
use ferrotile_device::kernels::norm::{INSTANCES, Instance, Traits};
use ferrotile_emulator::code_object::{CodeObject, Line};
use ferrotile_emulator::hsa::Config;
use ferrotile_suite::norm::{Case, Role};
use ferrotile_suite::{Array, Tensors, Workload};

const WIDTHS: [usize; 12] = [64, 256, 576, 768, 1024, 2880, 4096, 5120, 7168, 8192, 16384, 32768];
const ROWS: usize = 2;
const WAVE: u32 = 64;
/// The vector registers that a SIMD has for each lane.
const SIMD_VGPRS: u32 = 512;

fn cases(width: usize) -> Vec<Case> {
    let dims = [ROWS, width];
    let mut cases = vec![Case::layernorm(F32, &dims), Case::rmsnorm(F32, &dims)];
    for dtype in [F16, Bf16] {
        let (layernorm, rmsnorm) = (Case::layernorm(dtype, &dims), Case::rmsnorm(dtype, &dims));
        let (add_layernorm, add_rmsnorm) = (layernorm.clone().add(), rmsnorm.clone().add());
        cases.push(add_layernorm.clone().with_type(Role::SmoothScale, F32).quant(S8));
        cases.push(add_rmsnorm.clone().quant(F8E4M3Fnuz));
        cases.extend([layernorm, rmsnorm, add_layernorm, add_rmsnorm]);
    }
    cases
}

#[test]
fn aligned_rows_are_read_once_in_vectors_before_the_first_wait() -> Result<()> {
    let code = CodeObject::load(internal::family("norm").code(internal::Target::Gfx942)?)?;
    let emulator = Emulator::new(Config::default())?;
    let device = emulator.open(0, Duration::from_secs(600))?;
    for case in WIDTHS.into_iter().flat_map(cases) {
        check(&code, &emulator, &device, &case).with_context(|| format!("in {case:?}"))?;
    }
    Ok(())
}

fn check(code: &CodeObject, emulator: &Emulator, device: &Device, case: &Case) -> Result<()> {
    let inputs = case.inputs()?;
    let mut tensors = Tensors::packed(device, case, &inputs)?;
    let before = emulator.runtime().executed();
    let (launches, outputs) = (tensors.run(device, case)?, tensors.read()?);
    let after = emulator.runtime().executed();
    case.verify(device, &inputs, &outputs)?;

    let [launch] = &launches[..] else { bail!("it took {} launches", launches.len()) };
    let name = launch.kernel.name();
    let &(_, instance) = INSTANCES.iter().find(|entry| entry.0 == name).context(name)?;
    let kernel = code.kernel(name).context(name)?;
    check_loads(&code.disassemble_kernel(kernel).collect::<Vec<_>>(), instance).context(name)?;

    let waves = u64::from(launch.grid[0] * launch.workgroup[0] / WAVE);
    let (accesses, most) =
        (after.vmem - before.vmem, waves * accesses(case, &[inputs, outputs].concat(), instance));
    ensure!(accesses <= most, "{name} made {accesses} accesses, where {most} are enough");
    ensure!(after.lds_bank_conflicts == before.lds_bank_conflicts, "{name} has bank conflicts");
    let vgprs = kernel.descriptor.vgprs();
    ensure!(SIMD_VGPRS / vgprs >= 4, "with {vgprs} registers, {name} has under 4 waves a SIMD");
    Ok(())
}

/// The 16-byte vectors of x that a thread holds.
fn vectors(instance: Instance) -> usize {
    (instance.per_thread / vector_len(instance.dtype)) as usize
}

/// A wave's memory instructions, if it accesses each tensor once and in whole vectors. Since the
/// results are right, a wave that makes no more than this has read nothing twice.
fn accesses(case: &Case, tensors: &[Array], instance: Instance) -> u64 {
    let x_bytes = tensors[0].element_bytes();
    let each = case.roles().zip(tensors).map(|(role, array)| match role {
        Role::Scale => 1,
        _ => vectors(instance) * array.element_bytes().div_ceil(x_bytes),
    });
    each.sum::<usize>() as u64
}

/// Loads of x and the residual are told from those of the weights by being non-temporal.
fn check_loads(lines: &[Line], instance: Instance) -> Result<()> {
    let is_row_load = |line: &&Line| line.text.contains("_load_") && line.text.ends_with(" nt");
    let expected = vectors(instance) * (1 + usize::from(instance.variant.allows(Traits::ADD)));
    let early = lines.iter().take_while(|line| !line.text.contains("vmcnt"));
    let early = early.filter(is_row_load).filter(|line| line.text.contains("_dwordx4 ")).count();
    let all = lines.iter().filter(is_row_load).count();
    ensure!(
        (all, early) == (expected, expected),
        "it loads rows {all} times, {early} of them in 16 bytes before any wait, and not {expected}"
    );
    Ok(())
}

/// The fused instruction may round once where others round twice, and few values would show that.
#[test]
fn f16_kernels_fuse_the_narrowing_of_whole_vectors() -> Result<()> {
    let code = CodeObject::load(internal::family("norm").code(internal::Target::Gfx942)?)?;
    let names = internal::kernels_of(internal::Target::Gfx942).map(|kernel| kernel.name());
    let names: Vec<_> =
        names.filter(|name| code.kernel(name).is_some() && name.contains("_f16")).collect();
    assert!(!names.is_empty());
    for name in names {
        let lines = code.disassemble_kernel(code.kernel(name).context(name)?);
        let is_fused =
            |text: &str| text.starts_with("v_fma_mixlo") || text.starts_with("v_fma_mixhi");
        let fused = lines.filter(|line| is_fused(&line.text)).count();
        // Where a row ends inside a vector, LLVM may narrow its elements 1, 3 and 5 again, in the same way.
        let held = name.rsplit('_').next().and_then(|it| it.parse::<usize>().ok());
        let again = held.filter(|_| name.contains("ragged")).map_or(0, |held| 3 * held / 8);
        assert!([0, again % 8].contains(&(fused % 8)), "{name} has {fused}");
    }
    Ok(())
}
