//! Prints benchmark results as a table, line by line, or as JSON at the end.

use std::time::Duration;

use anyhow::Result;
use ferrotile::DeviceInfo;
use serde::Serialize;
use serde_json::{Value, json};

use super::meter::{Counts, Figures, Measurement, Mode};
use crate::{console, device};

#[derive(Serialize)]
pub struct Row {
    pub op: &'static str,
    #[serde(rename = "type")]
    pub dtype: &'static str,
    pub rows: usize,
    pub width: usize,
    #[serde(flatten)]
    pub measurement: Measurement,
}

/// How long the device took to open, and then to give a first checked result.
#[derive(Serialize)]
pub struct Start {
    open_ms: f64,
    first_result_ms: f64,
}

impl Start {
    pub fn new(open: Duration, first_result: Duration) -> Self {
        Self {
            open_ms: open.as_secs_f64() * 1e3,
            first_result_ms: first_result.as_secs_f64() * 1e3,
        }
    }
}

pub struct Report<'a> {
    info: &'a DeviceInfo,
    footprint: usize,
    json: bool,
    rows: Vec<Row>,
}

impl<'a> Report<'a> {
    pub fn start(info: &'a DeviceInfo, mode: Mode, footprint: usize, json: bool) -> Result<Self> {
        if !json {
            console::print(format_args!("{}: {}", info.id, device::describe(info)))?;
            let (caption, headings) = match mode {
                Mode::Time => (
                    &*format!("Medians, rotating through {} MiB.", footprint >> 20),
                    ["us", "GB/s", "copy GB/s", "of copy"],
                ),
                Mode::Count => (
                    "Counts of wave instructions per row. These are not timings.",
                    ["valu", "salu", "vmem", "lds"],
                ),
                Mode::Host => (
                    "Median nanoseconds of the calling thread's time for a launch.",
                    ["planned", "prepared", "added", ""],
                ),
            };
            console::print(caption)?;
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

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    fn print(&self, row: &Row) -> Result<()> {
        let mut remark = row.measurement.kernel.unwrap_or("-").to_owned();
        let figures = match row.measurement.figures {
            Figures::Counted { instructions_per_row: Counts { valu, salu, vmem, lds } } => {
                [valu, salu, vmem, lds].map(|count| format!("{count:.1}"))
            }
            Figures::Host { planned_ns, prepared_ns } => [
                format!("{planned_ns:.0}"),
                format!("{prepared_ns:.0}"),
                format!("{:.0}", planned_ns - prepared_ns),
                String::new(),
            ],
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
        print_line([row.op, row.dtype, &format!("{}x{}", row.rows, row.width)], figures, &remark)
    }

    pub fn finish(self, start: Option<Start>) -> Result<()> {
        if !self.json {
            return start.map_or(Ok(()), |Start { open_ms, first_result_ms }| {
                console::print(format_args!(
                    "The device opened in {open_ms:.1} ms, and gave its first result {first_result_ms:.1} ms later."
                ))
            });
        }
        let mut report = json!({ "device": device_json(self.info), "results": self.rows });
        if let Some(start) = start {
            report["start"] = json!(start);
        }
        console::print(report)
    }
}

pub fn device_json(
    DeviceInfo { id, name, architecture, target, runtime, .. }: &DeviceInfo,
) -> Value {
    json!({ "id": id.to_string(), "name": name, "architecture": architecture, "target": target, "runtime": runtime })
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
