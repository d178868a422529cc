//! The `bench model` command.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotile::WeightFormat::{self, Fp8, Int4, Mxfp4, Mxfp8, Nvfp4};
use ferrotile::{DataType, Device};
use ferrotile_models::files::{cannot_read, read_text};
use ferrotile_models::{Config, Folder, Model, Prompt, Session, Settings};
use serde_json::json;

use super::Shape;
use super::meter::{Meter, Mode, Traffic};
use super::pool::Pool;
use crate::{console, device};

const FORMATS: [(&str, WeightFormat); 5] =
    [("int4", Int4), ("mxfp4", Mxfp4), ("nvfp4", Nvfp4), ("fp8", Fp8), ("mxfp8", Mxfp8)];

#[derive(clap::Args)]
pub struct Args {
    /// A config.json, a model's folder, or its name on Hugging Face. No weights are read
    model: PathBuf,
    /// The format of the layers' weights [default: the configuration's]
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    weights: Option<WeightFormat>,
    /// Batches as SEQUENCESxPROMPT, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "1x256")]
    shapes: Vec<Shape>,
    /// The steps that are timed after each prompt
    #[arg(long, value_name = "N", default_value = "128")]
    steps: NonZero<u16>,
    /// How many runs each median is taken from
    #[arg(long, default_value = "3")]
    samples: NonZero<u8>,
    #[command(flatten)]
    device: device::Choice,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

fn format() -> impl TypedValueParser<Value = WeightFormat> {
    PossibleValuesParser::new(FORMATS.map(|it| it.0)).try_map(|name| {
        FORMATS.iter().find(|it| it.0 == name).map(|it| it.1).ok_or("there is no such format")
    })
}

pub fn run(args: &Args) -> Result<()> {
    let config = match args.model.is_file() {
        true => read_text(&args.model)
            .and_then(|it| Config::from_json(&it))
            .with_context(|| cannot_read(&args.model))?,
        false => Config::of(&Folder::find(&args.model)?)?,
    };
    let (config, steps) =
        (args.weights.into_iter().try_fold(config, Config::quantized)?, args.steps.get().into());
    for &shape @ Shape([sequences, prompt]) in &args.shapes {
        ensure!(sequences <= 4096, "{shape} has more than 4096 sequences");
        ensure!(
            prompt.saturating_add(steps) < config.context(),
            "{shape} and {steps} steps do not fit in the model's context of {}",
            config.context()
        );
    }
    let device = args.device.open()?;
    ensure!(!device.info().id.is_emulator(), "the emulator has no timings");
    let copy = copy_rate(&device)?;
    let model = console::loading(|progress| Model::random(&config, &device, progress))?;

    let (info, bytes) = (device.info(), model.bytes());
    console::remark(args.json, format_args!("{}: {}", info.id, device::describe(info)))?;
    console::remark(
        args.json,
        format_args!(
            "{:.2} GB of random weights. The limit reads what a step needs once, at a copy's {copy:.0} GB/s.\n\
             {:>10} {:>11} {:>10} {:>10} {:>10} {:>9}",
            bytes as f64 / 1e9,
            "shape",
            "prefill ms",
            "step us",
            "tokens/s",
            "limit",
            "of limit"
        ),
    )?;
    let mut results = Vec::new();
    for &shape @ Shape([sequences, prompt]) in &args.shapes {
        let [prefill, step] = time(&model, shape, steps, args.samples.get().into())?;
        let least = model.bytes_per_step(sequences, prompt + steps / 2) as f64 / copy / 1e9;
        let ([rate, limit], share) = ([step, least].map(|it| sequences as f64 / it), least / step);
        let (prefill, step) = (prefill * 1e3, step * 1e6);
        let row = format!(
            "{shape:>10} {prefill:11.1} {step:10.0} {rate:10.1} {limit:10.1} {:8.0}%",
            100.0 * share
        );
        console::remark(args.json, row)?;
        results.push(json!({
            "sequences": sequences, "prompt": prompt, "prefill_ms": prefill, "step_us": step,
            "tokens_per_s": rate, "limit_tokens_per_s": limit, "share_of_limit": share,
        }));
    }
    if args.json {
        console::print(
            json!({ "device": info.name, "weight_bytes": bytes, "copy_gb_per_s": copy, "results": results }),
        )?;
    }
    Ok(())
}

/// In GB/s, on more memory than any cache holds.
fn copy_rate(device: &Device) -> Result<f64> {
    let (pool, bytes) = (Pool::new(device, DataType::Bf16, &[Shape([1024; 2])], 0)?, 256 << 20);
    Meter::new(device, Mode::Time, 4 * bytes, 9)
        .copy_rate(Traffic { total: bytes, streamed: bytes }, &pool)
}

/// The seconds until the first token and for each later one, by the host's clock, after a run that loads the kernels.
fn time(
    model: &Model,
    Shape([sequences, prompt]): Shape,
    steps: usize,
    samples: usize,
) -> Result<[f64; 2]> {
    let (mut session, mut times) = (Session::new(model), [Vec::new(), Vec::new()]);
    let settings = Settings { max_tokens: steps + 1, ..Settings::default() };
    for run in 0..=samples {
        // No run starts as the last did, so the cache saves nothing.
        let token = |row: usize, at: usize| {
            ((run + 7919 * (row * prompt + at)) % model.config().vocabulary()) as u32
        };
        let prompts = (0..sequences)
            .map(|row| Prompt { tokens: (0..prompt).map(|at| token(row, at)).collect(), seed: 0 });
        let output = session.generate(&Vec::from_iter(prompts), &settings, |_, _| Ok(()))?;
        times[0].push(output.prefill);
        times[1].push(output.decoding / steps as u32);
    }
    Ok(times.map(|mut times| times[1..].select_nth_unstable(samples / 2).1.as_secs_f64()))
}
