//! Prints benchmark results as a table, line by line, or as JSON at the end.

use anyhow::Result;
use ferrotile::{DeviceId, DeviceInfo};
use serde::Serialize;
use serde_json::json;

use super::meter::{Counts, Figures, Measurement};
use crate::{console, device};

#[derive(Serialize)]
pub struct Row {
    pub op: String,
    #[serde(rename = "type")]
    pub dtype: &'static str,
    pub rows: usize,
    pub width: usize,
    #[serde(flatten)]
    pub measurement: Measurement,
}

pub struct Report<'a> {
    info: &'a DeviceInfo,
    footprint: usize,
    json: bool,
    rows: Vec<Row>,
}

impl<'a> Report<'a> {
    pub fn start(info: &'a DeviceInfo, footprint: usize, json: bool) -> Result<Self> {
        if !json {
            console::print(format_args!("{}: {}", info.id, device::describe(info)))?;
            let headings = if info.id == DeviceId::Emulator {
                console::print("Counts of wave instructions per row. These are not timings.")?;
                ["valu", "salu", "vmem", "lds"]
            } else {
                console::print(format_args!("Medians, rotating through {} MiB.", footprint >> 20))?;
                ["us", "GB/s", "copy GB/s", "of copy"]
            };
            print_line(["operation", "type", "shape"], headings.map(String::from), "kernel")?;
        }
        Ok(Self { info, footprint, json, rows: Vec::new() })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        if !self.json {
            self.print(&row)?;
        }
        self.rows.push(row);
        Ok(())
    }

    fn print(&self, row: &Row) -> Result<()> {
        let mut remark = row.measurement.kernel.unwrap_or("-").to_owned();
        let figures = match row.measurement.figures {
            Figures::Counted { instructions_per_row: Counts { valu, salu, vmem, lds } } => {
                [valu, salu, vmem, lds].map(|count| format!("{count:.1}"))
            }
            Figures::Timed {
                microseconds,
                gb_per_s,
                copy_gb_per_s,
                share_of_copy,
                rotated_bytes,
            } => {
                if rotated_bytes < self.footprint {
                    remark += &format!(" (rotating through only {} MiB)", rotated_bytes >> 20);
                }
                [
                    format!("{microseconds:.2}"),
                    format!("{gb_per_s:.1}"),
                    format!("{copy_gb_per_s:.1}"),
                    format!("{:.1}%", 100.0 * share_of_copy),
                ]
            }
        };
        print_line([&row.op, row.dtype, &format!("{}x{}", row.rows, row.width)], figures, &remark)
    }

    pub fn finish(self) -> Result<()> {
        if !self.json {
            return Ok(());
        }
        let DeviceInfo { id, name, architecture, runtime, .. } = self.info;
        let device = json!({
            "id": id.to_string(), "name": name, "architecture": architecture, "runtime": runtime,
        });
        console::print(json!({ "device": device, "results": self.rows }))
    }
}

fn print_line(
    [op, dtype, shape]: [&str; 3],
    [a, b, c, d]: [String; 4],
    kernel: &str,
) -> Result<()> {
    console::print(format_args!(
        "{op:23} {dtype:4} {shape:>13} {a:>9} {b:>9} {c:>9} {d:>8}  {kernel}"
    ))
}
