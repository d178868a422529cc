//! How gfx942's quantisers, gated activations and RoPE use memory on aligned rows.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrotile::DataType::{Bf16, F4E2M1, F8E4M3, F8E4M3Fnuz, F16, S8};
use ferrotile::internal::Emulator;
use ferrotile::{Activation, Block, ScaleRule};
use ferrotile_emulator::hsa::Config;
use ferrotile_suite::quantize::{Gated, Quantized};
use ferrotile_suite::rope::Rotated;
use ferrotile_suite::{Workload, solve};

/// The 16-bit elements that a wave moves in one access of 16 bytes a lane.
const WAVE_ELEMENTS: usize = 64 * 8;

/// Fails if `case` takes more than `accesses` for each vector of its `elements`. Since the results are
/// right, one for each tensor leaves no room to read anything twice, or in smaller pieces.
fn check(
    emulator: &Arc<Emulator>,
    case: &impl Workload,
    elements: usize,
    accesses: usize,
) -> Result<()> {
    let device = emulator.open(0, Duration::from_secs(600))?;
    let inputs = case.inputs()?;
    let before = emulator.runtime().executed();
    let outputs = solve(&device, case, &inputs)?;
    let spent = emulator.runtime().executed() - before;
    let most = (accesses * elements / WAVE_ELEMENTS) as u64;
    ensure!(spent.vmem <= most, "{case:?} made {} accesses, where {most} are enough", spent.vmem);
    ensure!(spent.lds_bank_conflicts == 0, "{case:?} has bank conflicts");
    case.verify(&device, &inputs, &outputs)
}

#[test]
fn aligned_rows_are_read_once_in_vectors() -> Result<()> {
    let emulator = Emulator::new(Config::default())?;
    for (dtype, dims) in [(F16, [4, 4096]), (Bf16, [2, 16384]), (Bf16, [1, 65536])] {
        let (to, elements) = (|codes| Quantized::new(dtype, &dims, codes), dims[0] * dims[1]);
        let groups = Block::Tile(1, 128);
        let mx = [F8E4M3, F4E2M1].map(|codes| to(codes).mx(ScaleRule::Even));
        let rows = (dims[0] > 1).then(|| to(F8E4M3Fnuz));
        for case in [to(F8E4M3Fnuz).by(groups), to(S8).by(groups)].into_iter().chain(mx).chain(rows)
        {
            check(&emulator, &case, elements, 3)?;
            check(&emulator, &case.clone().gated(Activation::Silu), elements, 4)?;
            check(&emulator, &case.undone(), elements, 3)?;
        }
        check(
            &emulator,
            &Gated { dtype, dims: dims.into(), activation: Activation::Gelu },
            elements,
            3,
        )?;
    }
    // Two heads of two vectors share two accesses to each table, and each takes four to its weight.
    let rotated = Rotated { position_words: 0, ..Rotated::new(Bf16, &[69, 16], [32, 8], 128) };
    check(&emulator, &rotated, 69 * 16 * 40 * 128, 3)?;
    check(&emulator, &rotated.normed(), 69 * 16 * 40 * 128, 5)
}
