//! The recorded table, and how two of them compare.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub struct Table {
    pub cells: Vec<Cell>,
    /// What the f16 product's hot loop executes for each 64^3 products, by class.
    pub gemm: BTreeMap<String, f64>,
    /// Of every kernel, by name.
    pub registers: BTreeMap<String, Registers>,
}

/// One of `ferrotile bench`'s operations, at one type and row length.
#[derive(Clone, Deserialize, Serialize)]
pub struct Cell {
    pub op: String,
    #[serde(rename = "type")]
    pub dtype: String,
    pub width: usize,
    pub kernel: String,
    /// Vector instructions for each row, over all of its waves.
    pub valu: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ck: Option<Peer>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Peer {
    pub valu: f64,
    pub vgprs: u32,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Registers {
    pub vgprs: u32,
    pub sgprs: u32,
}

impl Cell {
    pub fn name(&self) -> String {
        format!("{} {} {}", self.op, self.dtype, self.width)
    }
}

impl Table {
    pub fn print(&self) {
        println!(
            "Vector instructions a row on the gfx942 emulator. These are counts, not timings."
        );
        println!(
            "{:36} {:>8} {:>6} {:>8} {:>6} {:>8}",
            "", "ours", "VGPRs", "CK", "VGPRs", "ours/CK"
        );
        let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
        for cell in &self.cells {
            println!(
                "{:36} {:8.1} {:6} {:>8} {:>6} {:>8}",
                cell.name(),
                cell.valu,
                self.registers[&cell.kernel].vgprs,
                or_dash(cell.ck.map(|ck| format!("{:.1}", ck.valu))),
                or_dash(cell.ck.map(|ck| ck.vgprs.to_string())),
                or_dash(cell.ck.map(|ck| format!("{:.2}", cell.valu / ck.valu))),
            );
        }
        println!("CK's rmsnorm and s8 truncate, where ours round to nearest.");
    }

    /// The counts that are higher than in `recorded`, which has the same cells.
    pub fn higher_counts(&self, recorded: &Self) -> Vec<String> {
        let mut found = Vec::new();
        for (now, then) in self.cells.iter().zip(&recorded.cells) {
            if now.valu > then.valu {
                let name = now.name();
                found.push(format!(
                    "{name}: {} instructions a row, up from {}",
                    now.valu, then.valu
                ));
            }
        }
        for ((class, now), then) in self.gemm.iter().zip(recorded.gemm.values()) {
            if now > then {
                found.push(format!("the hot loop: {now} {class}, up from {then}"));
            }
        }
        found
    }

    /// Those, and the kernels that use more registers.
    pub fn regressions(&self, recorded: &Self) -> Vec<String> {
        let mut found = self.higher_counts(recorded);
        for (name, now) in &self.registers {
            let Some(then) = recorded.registers.get(name) else {
                found.push(format!("{name}: not recorded"));
                continue;
            };
            for (kind, now, then) in
                [("VGPRs", now.vgprs, then.vgprs), ("SGPRs", now.sgprs, then.sgprs)]
            {
                if now > then {
                    found.push(format!("{name}: {now} {kind}, up from {then}"));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(kernel: &str, valu: f64, vgprs: u32, sgprs: u32) -> Table {
        let (op, dtype) = ("rmsnorm".into(), "f16".into());
        Table {
            cells: vec![Cell { op, dtype, width: 8, kernel: kernel.into(), valu, ck: None }],
            gemm: BTreeMap::new(),
            registers: [(kernel.into(), Registers { vgprs, sgprs })].into(),
        }
    }

    #[test]
    fn only_a_rise_or_a_new_kernel_is_a_regression() {
        let recorded = table("a", 10.0, 20, 30);
        for (today, expected) in [
            (table("a", 10.0, 20, 30), None),
            (table("a", 9.0, 19, 29), None),
            (table("a", 10.5, 19, 29), Some("rmsnorm f16 8: 10.5 instructions a row, up from 10")),
            (table("a", 9.0, 21, 29), Some("a: 21 VGPRs, up from 20")),
            (table("a", 9.0, 19, 31), Some("a: 31 SGPRs, up from 30")),
            (table("b", 9.0, 19, 29), Some("b: not recorded")),
        ] {
            assert_eq!(today.regressions(&recorded), expected.as_slice());
        }
    }
}
