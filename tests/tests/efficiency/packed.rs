//! What a product of one row with 4-bit weights executes, as the difference between two runs that differ only in K.

use anyhow::{Result, ensure};
use ferrotile::DataType::{Bf16, F16};
use ferrotile::WeightFormat::{Int4, Mxfp4};
use ferrotile_emulator::Processor::{Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201};
use ferrotile_suite::packed::{Product, Weights};

use crate::between;

#[test]
fn a_code_is_read_once_and_takes_no_more_instructions_than_it_did() -> Result<()> {
    for (dtype, coding, records) in [
        (F16, (Int4, 128), [4.0, 2.0, 2.0, 7.5, 1.6]),
        (Bf16, (Int4, 128), [3.9, 2.6, 2.6, 6.3, 2.9]),
        (F16, (Mxfp4, 32), [5.0, 3.0, 3.0, 8.4, 2.5]),
        (Bf16, (Mxfp4, 32), [3.2, 3.2, 3.2, 4.7, 2.7]),
    ] {
        for (processor, record) in
            [Gfx90a, Gfx942, Gfx950, Gfx1100, Gfx1201].into_iter().zip(records)
        {
            let product = |k| Product {
                tile: Some((16, false)),
                ..Product::new(Weights::new(coding, [128, k]), 1, dtype)
            };
            let counts = between(processor, [8192, 16384].map(product))?;
            let each =
                |count: u64| count as f64 * f64::from(processor.wave_size()) / (128.0 * 8192.0);
            let case = format!(
                "{processor} has {:.2} vector instructions for a code of {coding:?} in {dtype}",
                each(counts.valu)
            );
            println!("{case}");
            ensure!(
                each(counts.valu) <= record && counts.lds_bank_conflicts == 0,
                "{case}, or bank conflicts"
            );
            // For each 16 bytes of codes, at most one more access brings their scales and one `a`.
            ensure!(32.0 * each(counts.vmem) <= 3.0, "{case}, and {} accesses", counts.vmem);
        }
    }
    Ok(())
}
