//! `counts`: each AMD target's instruction counts and register use against a recorded table, and
//! gfx942's beside Composable Kernel's.

mod gemm;
mod measure;
mod table;

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use ferrotile_emulator::Processor;
use rayon::prelude::*;
use regex::Regex;
use xshell::Shell;

use self::table::{Cell, Peer, Table};
use crate::conformance::ck::{self, Instance, Norm, Type};

#[derive(clap::Args)]
pub struct Args {
    /// Record today's figures, in place of failing if any is worse
    #[arg(long)]
    record: bool,
    /// First build CK's kernel for each cell whose name contains this, and record its figures. A
    /// build takes up to three minutes
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    peer: Option<String>,
    /// Only show the matrix product's instruction mix beside Triton's, on every processor
    #[arg(long, conflicts_with_all = ["record", "peer"])]
    gemm: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let sh = crate::shell()?;
    crate::build_programs(&sh)?;
    if args.gemm {
        return Processor::ALL.into_iter().try_for_each(|processor| gemm::print(&sh, processor));
    }
    if let Some(filter) = &args.peer {
        measure_peers(&sh, &mut load(&sh, Processor::Gfx942)?, filter)?;
    }
    let measure = |processor| {
        let sh = crate::shell()?;
        let recorded = load(&sh, processor)?;
        Ok((processor, (measure::ours(&sh, processor, &recorded)?, recorded)))
    };
    let tables: HashMap<_, _> =
        Processor::ALL.into_par_iter().map(measure).collect::<Result<_>>()?;
    let today = |processor| &tables[&processor].0;
    today(Processor::Gfx942).print();
    gemm::print(&sh, Processor::Gfx942)?;
    for (&processor, (today, recorded)) in &tables {
        if args.record {
            save(&sh, processor, today)?;
            continue;
        }
        let regressions = today.regressions(recorded);
        ensure!(
            regressions.is_empty(),
            "worse than {}; if that is meant, run `cargo xtask counts --record`:\n{}",
            path(processor),
            regressions.join("\n")
        );
    }
    let mut higher = today(Processor::Gfx950).higher_counts(today(Processor::Gfx942));
    // Each load straight into LDS takes scalar instructions to set M0 and to wait, and saves a vector one.
    higher.retain(|count| !count.contains(" scalar,") && !count.contains(" waits,"));
    ensure!(higher.is_empty(), "gfx950 is worse than gfx942:\n{}", higher.join("\n"));
    println!("No count, and no kernel's registers, is worse than recorded on any AMD target.");
    Ok(())
}

fn path(processor: Processor) -> String {
    format!("bench/counts/{processor}.json")
}

fn load(sh: &Shell, processor: Processor) -> Result<Table> {
    let path = path(processor);
    serde_json::from_str(&sh.read_file(&path)?).with_context(|| format!("{path} is damaged"))
}

/// With a line for each cell and each kernel.
fn save(sh: &Shell, processor: Processor, table: &Table) -> Result<()> {
    let text = Regex::new(r"\n {6,}|\n {4}(\})")?
        .replace_all(&serde_json::to_string_pretty(table)?, " $1")
        .into_owned();
    Ok(sh.write_file(path(processor), text + "\n")?)
}

fn measure_peers(sh: &Shell, table: &mut Table, filter: &str) -> Result<()> {
    let is_chosen = |cell: &Cell| cell.name().contains(filter);
    ensure!(table.cells.iter().any(is_chosen), "no cell has {filter:?} in its name");
    for index in 0..table.cells.len() {
        let cell = &mut table.cells[index];
        if let Some(instance) = peer_of(cell).filter(|_| is_chosen(cell)) {
            let ck::Cost { valu, vgprs } = ck::measure(sh, instance)?;
            cell.ck = Some(Peer { valu, vgprs });
            // Now, so that a later failure loses nothing.
            save(sh, Processor::Gfx942, table)?;
        }
    }
    Ok(())
}

/// CK's kernel for the same work, if it has one.
fn peer_of(cell: &Cell) -> Option<Instance> {
    let norm = match cell.op.as_str() {
        "layernorm" => Norm::Layer,
        "add-layernorm" => Norm::AddLayer,
        "add-layernorm-smooth-s8" if cell.width <= ck::LONGEST_ON_CHIP => Norm::AddLayerSmoothS8,
        "rmsnorm" => Norm::Rms,
        _ => return None,
    };
    let x = match cell.dtype.as_str() {
        "f16" => Type::F16,
        "bf16" => Type::Bf16,
        _ => return None,
    };
    Some(Instance { norm, x, columns: cell.width })
}
