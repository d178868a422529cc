//! The `cast` command, which holds one chunk of a checkpoint in memory at a time.

mod chunks;
mod header;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use ferrotile::DataType;
use ferrotile_suite::cast::{Loss, Spec};
use ferrotile_suite::file;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use self::chunks::Caster;
use self::header::{Entry, Header};
use crate::output::Output;
use crate::{console, device};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file of any size
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Receives every tensor, with its name and shape, and the metadata. It may be IN
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// f64, f32, f16, bf16, f8_e4m3, f8_e5m2, f8_e4m3fnuz, f8_e5m2fnuz, f4_e2m1, e8m0, s32, s8, u8
    /// or boolean
    #[arg(long, value_name = "TYPE", value_parser = storable_type)]
    to: DataType,
    /// Let finite values overflow to infinity or NaN, in place of clamping them
    #[arg(long)]
    no_saturate: bool,
    /// Round stochastically, by this seed and each element's index in its tensor
    #[arg(long, value_name = "SEED", allow_negative_numbers = true)]
    stochastic: Option<u64>,
    /// Copy integer, boolean and other tensors that are not floats as they are
    #[arg(long)]
    floats_only: bool,
    /// The elements in memory at a time, which does not change the results
    #[arg(long, value_name = "ELEMENTS", default_value_t = 1 << 20, value_parser = clap::value_parser!(u32).range(1..))]
    chunk: u32,
    #[command(flatten)]
    device: device::Choice,
    /// Fail unless every element is rounded as in float64, and print the error
    #[arg(long)]
    check: bool,
    /// Print the launches as JSON, and everything else on standard error
    #[arg(long)]
    explain: bool,
}

fn storable_type(text: &str) -> Result<DataType> {
    let dtype = text.parse()?;
    file::stored_type(dtype)?;
    Ok(dtype)
}

pub fn run(args: &Args) -> Result<()> {
    let mut input = File::open(&args.input).with_context(|| cannot_read(args))?;
    let mut header =
        Header::read(&mut input, args.floats_only).with_context(|| cannot_read(args))?;
    let position = header.entries.first().map_or(0, |entry| entry.position);
    let preamble = header.lay_out(args.to)?;
    let entries = &header.entries;
    let mut output = Output::create(&args.output)?;
    let device = args.device.open()?;
    output.write_all(&preamble)?;

    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {eta} {wide_msg}")?;
    let progress = ProgressBar::new(entries.iter().map(Entry::bytes).sum())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let caster = Caster::new(&device, args.explain)?;
    let mut stream =
        Stream { args, input, position, output, caster, progress, loss: Loss::default() };
    entries.iter().try_for_each(|entry| stream.tensor(entry))?;
    let Stream { input, output, caster, progress, loss, .. } = stream;
    // Some systems cannot replace a file that is open, and OUT may be IN.
    drop((input, progress));

    let cast = entries.iter().filter(|entry| entry.cast_from.is_some());
    let (count, elements) = (cast.clone().count(), cast.map(|entry| entry.elements).sum::<usize>());
    let mut report = format!(
        "cast to {} on {}: {count} of {} tensors, {elements} elements",
        args.to,
        device.info().id,
        entries.len()
    );
    if args.check {
        report += &format!(
            "\nagainst float64: every element is right; largest error {:.3e}, {} out of range",
            loss.max_error, loss.out_of_range
        );
    }
    match caster.into_launches() {
        Some(launches) => {
            console::note(report);
            console::print(json!({ "launches": launches }))?;
        }
        None => console::print(report)?,
    }
    output.commit()
}

fn cannot_read(args: &Args) -> String {
    format!("cannot read {}", args.input.display())
}

/// Carries tensors from the input to the output.
struct Stream<'a> {
    args: &'a Args,
    input: File,
    /// Where the next read starts. Not seeking needlessly lets the input be a pipe.
    position: u64,
    output: Output,
    caster: Caster<'a>,
    progress: ProgressBar,
    loss: Loss,
}

impl Stream<'_> {
    fn tensor(&mut self, entry: &Entry) -> Result<()> {
        let args = self.args;
        self.progress.set_message(entry.name.escape_debug().to_string());
        if entry.bytes() > 0 && self.position != entry.position {
            let target = SeekFrom::Start(entry.position);
            self.position = self.input.seek(target).with_context(|| cannot_read(args))?;
        }
        // A multiple of 8 elements is whole bytes in every type.
        let chunk = (args.chunk as usize).next_multiple_of(8);
        let (mut x, mut y) = (Vec::new(), Vec::new());
        for first in (0..entry.elements).step_by(chunk) {
            let len = chunk.min(entry.elements - first);
            x.resize(len * entry.info.dtype.bitsize() / 8, 0);
            self.input.read_exact(&mut x).with_context(|| cannot_read(args))?;
            self.position += x.len() as u64;
            if let Some(from) = entry.cast_from {
                let spec =
                    Spec { from, to: args.to, saturate: !args.no_saturate, seed: args.stochastic };
                self.caster.cast(&entry.name, spec, first..first + len, &x, &mut y)?;
                if args.check {
                    spec.verify(&x, &y, len, &mut self.loss).with_context(|| {
                        format!("the check failed in {}, counting from element {first}", entry.name)
                    })?;
                }
            }
            self.output.write_all(if entry.cast_from.is_some() { &y } else { &x })?;
            self.progress.inc(x.len() as u64);
        }
        Ok(())
    }
}
