//! `cargo run -- DEVICE` checks each verb there, and fails on the first wrong result.

mod arguments;
mod indices;
mod numbers;
mod rows;
mod tiles;

mod kernels {
    ferrotile::include_kernels!("kernels");
}

use anyhow::{Context, Result};
use ferrotile::Device;

type Check = fn(&Device) -> Result<()>;

const CHECKS: [(&str, Check); 17] = [
    ("functions", numbers::functions),
    ("quantisation", numbers::quantisation),
    ("mx", numbers::mx),
    ("widening", numbers::widening),
    ("reductions", rows::reductions),
    ("reductions in a loop", rows::reductions_in_a_loop),
    ("tables", rows::tables),
    ("lds", rows::lds),
    ("spans", indices::spans),
    ("rows by index", indices::rows_by_index),
    ("scatters", indices::scatters),
    ("products", tiles::products),
    ("decoding", tiles::decoding),
    ("refusals of tiles", tiles::refusals),
    ("layouts", arguments::layouts),
    ("refusals", arguments::refusals),
    ("streams", arguments::streams),
];

/// Each form of a kernel, with whole vectors and without, and either side of the streaming limits.
const WIDTHS: [usize; 12] = [1, 8, 77, 256, 1000, 1001, 4096, 8192, 8196, 16384, 16385, 40000];

fn main() -> Result<()> {
    let device = Device::open(std::env::args().nth(1).context("name a device")?.parse()?)?;
    for (name, check) in CHECKS {
        check(&device).with_context(|| format!("in {name}"))?;
        println!("{name}: right on {}", device.info().name);
    }
    Ok(())
}

/// Seeded values from -4 to 4.
fn random<T>(len: usize, narrow: impl Fn(f32) -> T) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| narrow(8.0 * random.f32() - 4.0)).collect()
}
