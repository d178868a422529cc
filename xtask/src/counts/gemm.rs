//! The instruction mix of the f16 matrix product's hot loop, beside Triton's. A loop's counts are
//! the difference between two runs of one workgroup that differ only in K.

use std::collections::BTreeMap;

use anyhow::Result;
use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::Counts;
use serde::Deserialize;
use xshell::{Shell, cmd};

use crate::conformance::triton::{self, Built, Product};

/// 3.6.0 has a longer loop, and from 3.7.1 to 3.9.0 the larger tile spills registers.
const TRITON: &str = "3.5.1";
/// AMD's choice for large products, and ours.
const TILES: [[usize; 3]; 1] = [[256, 256, 64]];
/// Triton's loop is the same for any K.
const K_TILES: [usize; 2] = [2, 4];

type Class = fn(&Counts) -> u64;

const PER_MFMA: [(&str, Class); 9] = [
    ("other vector ALU", |counts| counts.valu),
    ("LDS reads", |counts| counts.lds - counts.lds_writes),
    ("LDS writes", |counts| counts.lds_writes),
    ("global loads", |counts| counts.vmem),
    ("those four together", |counts| counts.valu + counts.lds + counts.vmem),
    ("scalar", |counts| counts.salu - counts.waits - counts.barriers),
    ("waits, nops and priorities", |counts| counts.waits),
    ("barriers", |counts| counts.barriers),
    ("LDS bank conflict cycles", |counts| counts.lds_bank_conflicts),
];

/// What one workgroup executes in its hot loop.
#[derive(Deserialize)]
struct Mix {
    name: String,
    tile: [usize; 3],
    waves: u64,
    /// The tiles along K that `counts` covers.
    steps: u64,
    counts: Counts,
    vgprs: u32,
    scratch_bytes: u32,
}

fn ours(sh: &Shell, processor: Processor) -> Result<Mix> {
    let json = cmd!(sh, "target/debug/examples/gemm_hot_loop").arg(processor.name()).read()?;
    Ok(serde_json::from_str(&json)?)
}

/// Wave instructions and cycles of each class, for each 64^3 products.
pub fn cost(sh: &Shell, processor: Processor) -> Result<BTreeMap<String, f64>> {
    let Mix { tile, steps, counts, .. } = ours(sh, processor)?;
    let cubes = (tile.iter().product::<usize>() as u64 * steps) as f64 / 64f64.powi(3);
    let matrix: (_, Class) = ("matrix instructions", |counts| counts.mfma);
    let entry = |(label, class): (&str, Class)| {
        (label.to_owned(), (100.0 * class(&counts) as f64 / cubes).round() / 100.0)
    };
    Ok(PER_MFMA.into_iter().chain([matrix]).map(entry).collect())
}

pub fn print(sh: &Shell) -> Result<()> {
    let mut mixes = vec![ours(sh, Processor::Gfx942)?];
    for built in triton::compile(sh, TRITON, &TILES.map(Product::tuned_f16))? {
        mixes.push(measure_triton(sh, &built)?);
    }
    let row = |label: &str, cell: &dyn Fn(&Mix) -> String| {
        let cells: Vec<_> = mixes.iter().map(|mix| format!("{:>18}", cell(mix))).collect();
        println!("{label:30}{}", cells.join(" "));
    };
    println!("The f16 matrix product's hot loop on gfx942. These are counts, not timings.");
    row("", &|mix| mix.name.clone());
    row("tile", &|mix| mix.tile.map(|side| side.to_string()).join("x"));
    row("waves", &|mix| mix.waves.to_string());
    row("vector registers", &|mix| mix.vgprs.to_string());
    row("spilled bytes", &|mix| mix.scratch_bytes.to_string());
    row("MFMAs a wave and tile", &|mix| (mix.counts.mfma / mix.waves / mix.steps).to_string());
    println!("For each MFMA:");
    for (label, class) in PER_MFMA {
        row(label, &|mix| format!("{:.3}", class(&mix.counts) as f64 / mix.counts.mfma as f64));
    }
    Ok(())
}

fn measure_triton(sh: &Shell, built: &Built) -> Result<Mix> {
    let code = CodeObject::load(&sh.read_binary_file(&built.path)?)?;
    let descriptor = code.kernels()[0].descriptor;
    let [short, long] = K_TILES.map(|tiles| triton::run(&code, built, [1, 1, tiles]));
    Ok(Mix {
        name: format!("Triton {TRITON}"),
        tile: built.product.tile,
        waves: built.product.waves.into(),
        steps: (K_TILES[1] - K_TILES[0]) as u64,
        counts: long?.counts - short?.counts,
        vgprs: descriptor.vgprs(),
        scratch_bytes: descriptor.private_segment_size,
    })
}
