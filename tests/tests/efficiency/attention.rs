//! What attention's loops execute on each processor, as the difference between two runs that differ only in length.

use anyhow::{Result, ensure};
use ferrotile::DataType::Bf16;
use ferrotile_emulator::Processor::{self, Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_emulator::machine::Counts;
use ferrotile_suite::attention::Attended;

use crate::between;

/// The other vector instructions for each matrix one that `bench/triton_attention.py` counts.
const TRITON: [(Processor, f64); 5] =
    [(Gfx90a, 6.20), (Gfx942, 3.77), (Gfx950, 5.09), (Gfx1100, 16.50), (Gfx1201, 10.52)];

/// Two steps of 128 queries, in one chunk.
fn steps(processor: Processor, width: usize, is_backward: bool) -> Result<Counts> {
    let case = |keys| Attended {
        causal: false,
        is_backward,
        ..Attended::new(Bf16, 1, [128, keys], [1, 1], width)
    };
    between(processor, [128, 256].map(case))
}

#[test]
fn the_loop_is_no_longer_than_tritons() -> Result<()> {
    for (processor, triton) in TRITON {
        let counts = steps(processor, 128, false)?;
        let ours = (counts.valu + counts.lds + counts.vmem) as f64 / counts.mfma as f64;
        println!("{processor}: {ours:.2} other vector instructions for each matrix one");
        ensure!(ours <= triton, "{processor} has {ours}, and Triton {triton}");
    }
    Ok(())
}

#[test]
fn no_loop_has_bank_conflicts() -> Result<()> {
    let cases = [64, 128, 256].into_iter().flat_map(|width| [(width, false), (width, true)]);
    for (processor, (width, is_backward)) in
        cases.flat_map(|case| Processor::ALL.map(|it| (it, case)))
    {
        let cycles = steps(processor, width, is_backward)?.lds_bank_conflicts;
        ensure!(
            cycles == 0,
            "{processor} loses {cycles} cycles at D = {width}, backward: {is_backward}"
        );
    }
    Ok(())
}
