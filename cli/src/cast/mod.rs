//! The `cast` command, which holds one chunk of a checkpoint in memory at a time.

mod chunks;
mod damage;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ferrotile::DataType;
use ferrotile_models::files::{Entry, Header, cannot_read};
use ferrotile_suite::cast::{Loss, Spec};
use ferrotile_suite::file;
use indicatif::ProgressBar;
use serde_json::json;

use self::chunks::Caster;
use self::damage::{Counts, Damage};
use crate::input::{Input, data_type};
use crate::output::Output;
use crate::{console, device};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file of any size, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Receives every tensor, with its name and shape, and the metadata. It may be IN, or - for
    /// standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// f64, f32, f16, bf16, f8_e4m3, f8_e5m2, f8_e4m3fnuz, f8_e5m2fnuz, f4_e2m1, e8m0, s32, s8, u8
    /// or boolean
    #[arg(long, value_name = "TYPE", value_parser = storable_type)]
    to: DataType,
    /// Let finite values overflow to infinity or NaN, in place of clamping them
    #[arg(long)]
    no_saturate: bool,
    /// Write OUT even if values are clamped or a tensor is mostly lost
    #[arg(long)]
    allow_loss: bool,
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
    ensure!(dtype != DataType::S64, "a cast does not take s64");
    file::stored_type(dtype)?;
    Ok(dtype)
}

pub fn run(args: &Args) -> Result<()> {
    let (input, sources) = Input::open(&args.input)?;
    let types = sources.entries.iter().map(|entry| cast_from(entry, args.floats_only));
    let types: Vec<_> = types.collect::<Result<_>>().with_context(|| cannot_read(&args.input))?;
    let stored = file::stored_type(args.to)?;
    let target = |(entry, from): (&Entry, &Option<_>)| {
        Entry::new(&entry.name, from.map_or(entry.dtype, |_| stored), &entry.shape)
    };
    let entries = sources.entries.iter().zip(&types).map(target).collect();
    let mut targets = Header { entries, metadata: sources.metadata };
    let preamble = targets.lay_out()?;
    let mut output = Output::create(&args.output)?;
    // A replacement leaves the input whole until the end.
    if output.is_stream() {
        input.ensure_apart_from(&output)?;
    }
    let device = args.device.open()?;
    if args.check || !args.allow_loss {
        output.hold_back()?;
    }
    output.write_all(&preamble)?;

    let mut jobs: Vec<_> = sources.entries.iter().zip(&targets.entries).zip(types).collect();
    // The two orders may differ. Following a pipe's leaves the seeking to a file.
    if !input.is_stream() {
        jobs.sort_by_key(|((_, target), _)| target.position);
    }
    let progress = console::progress(sources.entries.iter().map(Entry::bytes).sum())?;
    let caster = Caster::new(&device, args.explain)?;
    let damage = Damage::new(args.to, !args.no_saturate)?;
    let mut stream =
        Stream { args, input, output, caster, progress, loss: Loss::default(), damage };
    jobs.iter().try_for_each(|&((source, target), from)| stream.tensor(source, target, from))?;
    let Stream { output, caster, progress, loss, damage, .. } = stream;
    drop(progress);
    damage.ensure_none()?;

    let cast = jobs.iter().filter_map(|((source, _), from)| from.map(|_| source.elements()));
    let (count, elements) = (cast.clone().count(), cast.sum::<usize>());
    let mut report = format!(
        "cast to {} on {}: {count} of {} tensors, {elements} elements",
        args.to,
        device.info().id,
        jobs.len()
    );
    if args.check {
        report += &format!(
            "\nagainst float64: every element is right; largest error {:.3e}, {} out of range",
            loss.max_error, loss.out_of_range
        );
    }
    console::remark(args.explain, report)?;
    if let Some(launches) = caster.into_launches() {
        console::print(json!({ "launches": launches }))?;
    }
    output.commit()
}

/// The type of `entry`, unless it is to be copied as it is.
fn cast_from(entry: &Entry, floats_only: bool) -> Result<Option<DataType>> {
    match data_type(entry) {
        known if floats_only => {
            Ok(known.ok().filter(|&dtype| !dtype.is_integral() && dtype != DataType::Boolean))
        }
        Ok(dtype) => Ok(Some(dtype)),
        Err(error) => bail!("{error}; --floats-only copies such tensors as they are"),
    }
}

/// Carries tensors from the input to the output.
struct Stream<'a> {
    args: &'a Args,
    input: Input,
    output: Output,
    caster: Caster<'a>,
    progress: ProgressBar,
    loss: Loss,
    damage: Damage,
}

impl Stream<'_> {
    fn tensor(&mut self, source: &Entry, target: &Entry, from: Option<DataType>) -> Result<()> {
        let (args, name, elements) = (self.args, &source.name, source.elements());
        self.progress.set_message(name.escape_debug().to_string());
        // A multiple of 8 elements is whole bytes in every type.
        let chunk = (args.chunk as usize).next_multiple_of(8);
        let (mut x, mut y, mut counts) = (Vec::new(), Vec::new(), Counts::default());
        for first in (0..elements).step_by(chunk) {
            let len = chunk.min(elements - first);
            self.input.read(source, first..first + len, &mut x)?;
            if let Some(from) = from {
                let spec = Spec {
                    saturate: !args.no_saturate,
                    seed: args.stochastic,
                    ..Spec::new(from, args.to)
                };
                self.caster.cast(name, spec, first..first + len, &x, &mut y)?;
                if !args.allow_loss {
                    self.damage.count(from, [&x, &y], len, &mut counts)?;
                }
                if args.check {
                    spec.verify(&x, &y, len, &mut self.loss).with_context(|| {
                        format!("the check failed in {name}, counting from element {first}")
                    })?;
                }
            }
            let position = target.position + target.bytes_of(first);
            self.output.write_at(position, if from.is_some() { &y } else { &x })?;
            self.progress.inc(x.len() as u64);
        }
        if let Some(from) = from {
            self.damage.record(source, from, counts);
        }
        Ok(())
    }
}
