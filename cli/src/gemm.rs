//! The `gemm` command.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ferrotile::{DataType, GemmPipelineScheduler};
use ferrotile_models::files::{Entry, Header, cannot_read};
use ferrotile_suite::gemm::{Case, NAMES};
use ferrotile_suite::{Array, Tensors, file, rehearse};

use crate::input::{Input, unread};
use crate::output::Output;
use crate::{console, device, explain};

#[derive(clap::Args)]
pub struct Args {
    /// Holds a [M, K] and b [N, K], and any of bias, a_scale, b_scale, a_block_scale, b_block_scale,
    /// residual and ends. Give - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Receives c [M, N]. Give - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    device: device::Choice,
    /// Print the error against float64, and fail if it is past the bound
    #[arg(long)]
    check: bool,
    /// Print the pipeline and the launches as JSON, and everything else on standard error
    #[arg(long)]
    explain: bool,
    /// default, intrawave or interwave [default: chosen by shape]
    #[arg(long)]
    scheduler: Option<GemmPipelineScheduler>,
    /// f32, f16 or bf16 [default: a's type if it has 16 bits, else f32]
    #[arg(long, value_name = "TYPE", value_parser = output_type)]
    out_dtype: Option<DataType>,
    /// b has shape [K, N]
    #[arg(long)]
    no_transpose_b: bool,
    /// Sum in the matrix unit alone, which is faster and may pass the error bound
    #[arg(long)]
    fast_accum: bool,
}

pub fn output_type(text: &str) -> Result<DataType> {
    let dtype = text.parse()?;
    ensure!(
        matches!(dtype, DataType::F32 | DataType::F16 | DataType::Bf16),
        "a product is written as f32, f16 or bf16, and not as {dtype}"
    );
    Ok(dtype)
}

pub fn run(args: &Args) -> Result<()> {
    let say = |line: String| console::remark(args.explain, line);
    let (mut input, header) = Input::open(&args.input)?;
    let (case, mut inputs) = pose(args, &header).with_context(|| cannot_read(&args.input))?;
    let mut output = Output::create(&args.output)?;
    input.ensure_apart_from(&output)?;
    let device = args.device.open()?;
    let descs = case.names().zip(&inputs).map(|(name, it)| it.desc().context(format!("in {name}")));
    rehearse(&device, &case, descs.collect::<Result<_>>()?, |_| Ok(()))?;
    // In the file's order, which is the one that a pipe has.
    for entry in &header.entries {
        if let Some(at) = case.find(&entry.name) {
            input.read(entry, 0..entry.elements(), &mut inputs[at].bytes)?;
        }
    }
    let mut tensors = Tensors::packed(&device, &case, &inputs)?;
    let pipeline = case.bind(tensors.views()?).pipeline(&device)?;
    let (launches, c) = (tensors.run(&device, &case)?, tensors.outputs[0].read()?);
    drop(tensors);

    say(format!("computed on {}: c {} {:?}", device.info().id, c.dtype, c.dims))?;
    if args.check {
        let report = case.report(&device, &inputs, &c)?;
        say(format!("against float64: {report}"))?;
        report.ensure_within_bound().context("the check failed")?;
    }
    if args.explain {
        let mut explanation = explain::launches(&device, &launches)?;
        explanation["pipeline"] = explain::pipeline(pipeline);
        console::print(explanation)?;
    }
    let entries = vec![Entry::new("c", file::stored_type(c.dtype)?, &c.dims)];
    output.write_all(&Header { entries, metadata: None }.lay_out()?)?;
    output.write_all(&c.bytes)?;
    output.commit()
}

/// The product that `header` describes, with its inputs unread.
fn pose(args: &Args, header: &Header) -> Result<(Case, Vec<Array>)> {
    let entries = header.only(NAMES, "a product")?.into_iter().flatten();
    let named = entries.map(|entry| Ok((&entry.name, unread(entry)?)));
    let (mut case, inputs) = Case::of(named.collect::<Result<Vec<_>>>()?, !args.no_transpose_b)?;
    (case.options.fast_accum, case.options.scheduler) = (args.fast_accum, args.scheduler);
    Ok((args.out_dtype.into_iter().fold(case, Case::output), inputs))
}
