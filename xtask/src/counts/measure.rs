//! Takes our figures from the `ferrotile` command, which checks each result before it counts.

use anyhow::{Context, Result};
use ferrotile_device::target::Target;
use ferrotile_emulator::Processor;
use serde::Deserialize;
use xshell::{Shell, cmd};

use super::table::{Cell, Registers, Table};
use crate::kernels::{Bundle, bundles};

/// Enough to fill every workgroup, however short the rows.
const ROWS: usize = 16;

#[derive(Deserialize)]
struct Bench {
    results: [Counted; 1],
}

#[derive(Deserialize)]
struct Counted {
    kernel: String,
    instructions_per_row: Instructions,
}

#[derive(Deserialize)]
struct Instructions {
    valu: f64,
}

/// `recorded`, with our figures as they are today. The command has been built.
pub fn ours(sh: &Shell, processor: Processor, recorded: &Table) -> Result<Table> {
    let ferrotile = || cmd!(sh, "target/debug/ferrotile").quiet();
    let target = Target::named(processor.name()).context("it has no target")?;
    let used = bundles(target).map(Bundle::resources).collect::<Result<Vec<_>>>()?;
    let registers = used.into_iter().flatten().map(|((name, _), used)| {
        (name.to_owned(), Registers { vgprs: used.vgprs, sgprs: used.sgprs })
    });

    let count = |cell: &Cell| -> Result<Cell> {
        let shape = format!("{ROWS}x{}", cell.width);
        let bench =
            ferrotile().args(["bench", "--device", &format!("emulator:{processor}"), "--json"]);
        let json =
            bench.args(["--ops", &cell.op, "--types", &cell.dtype, "--shapes", &shape]).read()?;
        let Bench { results: [counted] } = serde_json::from_str(&json)?;
        Ok(Cell { kernel: counted.kernel, valu: counted.instructions_per_row.valu, ..cell.clone() })
    };
    let cells = recorded.cells.iter().map(|cell| count(cell).with_context(|| cell.name()));
    Ok(Table {
        cells: cells.collect::<Result<_>>()?,
        gemm: super::gemm::cost(sh, processor)?,
        registers: registers.collect(),
    })
}
