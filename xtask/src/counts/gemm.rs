//! The instruction mix of the matrix product's hot loop, beside Triton's. A loop's counts are
//! the difference between two runs of one workgroup that differ only in K.

use std::collections::BTreeMap;

use anyhow::Result;
use ferrotile_emulator::Processor;
use ferrotile_emulator::code_object::CodeObject;
use ferrotile_emulator::machine::Counts;
use serde::Deserialize;
use xshell::{Shell, cmd};

use crate::conformance::triton::{self, Built, Product};

/// Triton's loop is the same for any K.
const K_TILES: [usize; 2] = [2, 4];

/// The release of Triton that has the shortest loop. For gfx942, 3.6.0's is longer, and from 3.7.1 to 3.9.0
/// it spills registers. For gfx950, 3.5.1's does.
fn triton_version(processor: Processor) -> &'static str {
    if matches!(processor, Processor::Gfx90a | Processor::Gfx942) { "3.5.1" } else { "3.7.1" }
}

type Class = fn(&Counts) -> u64;

const CLASSES: [(&str, Class); 10] = [
    ("matrix instructions", |counts| counts.mfma),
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

/// With the example's `options`.
fn ours(sh: &Shell, processor: Processor, options: &[&str]) -> Result<Mix> {
    let json = cmd!(sh, "target/debug/examples/gemm_hot_loop")
        .arg(processor.name())
        .args(options)
        .read()?;
    Ok(serde_json::from_str(&json)?)
}

impl Mix {
    /// Wave instructions or cycles of a `class`, for each 64^3 products.
    fn per_cube(&self, class: Class) -> f64 {
        let cubes =
            (self.tile.iter().product::<usize>() as u64 * self.steps) as f64 / 64f64.powi(3);
        (100.0 * class(&self.counts) as f64 / cubes).round() / 100.0
    }
}

/// Each class, for f16.
pub fn cost(sh: &Shell, processor: Processor) -> Result<BTreeMap<String, f64>> {
    let mix = ours(sh, processor, &[])?;
    Ok(CLASSES.into_iter().map(|(label, class)| (label.to_owned(), mix.per_cube(class))).collect())
}

pub fn print(sh: &Shell, processor: Processor) -> Result<()> {
    let (version, mut mixes) = (triton_version(processor), Vec::new());
    for options in [&["f16"][..], &["bf16"], &["f16", "fast"], &["bf16", "fast"]] {
        mixes.push(Mix { name: options.join(" "), ..ours(sh, processor, options)? });
    }
    for built in triton::compile(sh, version, &[Product::tuned_bf16(processor)])? {
        mixes.push(measure_triton(sh, &built, version)?);
    }
    let row = |label: &str, cell: &dyn Fn(&Mix) -> String| {
        let cells: Vec<_> = mixes.iter().map(|mix| format!("{:>13}", cell(mix))).collect();
        println!("{label:30}{}", cells.join(" "));
    };
    println!(
        "The matrix product's hot loop on {processor}, and Triton's in bf16. These are counts, not timings."
    );
    row("", &|mix| mix.name.clone());
    row("tile", &|mix| mix.tile.map(|side| side.to_string()).join("x"));
    row("waves", &|mix| mix.waves.to_string());
    row("vector registers", &|mix| mix.vgprs.to_string());
    row("spilled bytes", &|mix| mix.scratch_bytes.to_string());
    println!("For each 64^3 products:");
    for (label, class) in CLASSES {
        row(label, &|mix| format!("{:.2}", mix.per_cube(class)));
    }
    Ok(())
}

fn measure_triton(sh: &Shell, built: &Built, version: &str) -> Result<Mix> {
    let code = CodeObject::load(&sh.read_binary_file(&built.path)?)?;
    let descriptor = code.kernels()[0].descriptor;
    let [short, long] = K_TILES.map(|tiles| triton::run(&code, built, [1, 1, tiles]));
    Ok(Mix {
        name: format!("Triton {version}"),
        tile: built.product.tile,
        waves: built.product.waves.into(),
        steps: (K_TILES[1] - K_TILES[0]) as u64,
        counts: long?.counts - short?.counts,
        vgprs: descriptor.vgprs(),
        scratch_bytes: descriptor.private_segment_size,
    })
}
