//! The `norm` command, which holds one block of rows in memory at a time.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ferrotile::DataType;
use ferrotile_models::files::{Entry, Header, cannot_read};
use ferrotile_suite::norm::{Case, Options, Report, Role};
use ferrotile_suite::{Array, Tensors, file, rehearse};

use crate::input::{Input, unread};
use crate::output::Output;
use crate::{console, device, explain};

/// A block is as many whole rows as fit in this, and at least one.
const BLOCK_ELEMENTS: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Holds x [..., N], and any of weight, bias, x_bias, residual, smooth_scale and static_scale.
    /// Give - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Receives y, and where they apply residual_out, scale, mean and inv_std. Give - for
    /// standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    device: device::Choice,
    /// Print the error against float64, and fail if it is past the bound
    #[arg(long)]
    check: bool,
    /// Print the launches as JSON, and everything else on standard error
    #[arg(long)]
    explain: bool,
    /// RMSNorm in place of layernorm
    #[arg(long)]
    rms: bool,
    /// Added to the variance
    #[arg(long, default_value = "1e-5", allow_hyphen_values = true)]
    eps: f32,
    /// Added to the weight in f32; Gemma's is 1
    #[arg(long, value_name = "OFFSET", default_value = "0", allow_hyphen_values = true)]
    weight_offset: f32,
    /// Normalise the sum as rounded to the residual's type
    #[arg(long)]
    round_residual: bool,
    /// Round to x's type before the weight, as Llama does in transformers
    #[arg(long)]
    round_before_weight: bool,
    /// Add the residual, but do not write residual_out
    #[arg(long)]
    no_store_residual: bool,
    /// Quantise y to s8, f8_e4m3, f8_e5m2, f8_e4m3fnuz or f8_e5m2fnuz
    #[arg(long, value_name = "TYPE", value_parser = quant_type)]
    quant: Option<DataType>,
    /// One scale for each 32, 64 or 128 columns, in place of one for the row
    #[arg(long, value_name = "G", requires = "quant", allow_negative_numbers = true)]
    quant_group: Option<usize>,
    /// The largest quantised magnitude [default: the type's largest]
    #[arg(long, value_name = "Q", requires = "quant", allow_hyphen_values = true)]
    quant_max: Option<f32>,
    /// Write mean and inv_std
    #[arg(long)]
    save_stats: bool,
    /// Take the variance from a sum of squares, which is inaccurate when the mean is large
    #[arg(long)]
    no_welford: bool,
    /// Read each row twice in place of keeping it on chip
    #[arg(long)]
    two_pass: bool,
    /// IEEE division and square root in place of the GPU's reciprocals
    #[arg(long)]
    exact_div: bool,
}

fn quant_type(text: &str) -> Result<DataType> {
    use DataType::{F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, S8};
    let dtype = text.parse()?;
    file::stored_type(dtype)?;
    ensure!(
        matches!(dtype, S8 | F8E4M3 | F8E5M2 | F8E4M3Fnuz | F8E5M2Fnuz),
        "a norm quantises to s8 or an fp8 type, and not to {dtype}"
    );
    Ok(dtype)
}

pub fn run(args: &Args) -> Result<()> {
    let say = |line: String| console::remark(args.explain, line);
    let (mut input, header) = Input::open(&args.input)?;
    let unreadable = || cannot_read(&args.input);
    let sources = sources(&header).with_context(unreadable)?;
    let (mut case, mut inputs) = pose(args, &sources).with_context(unreadable)?;
    let mut output = Output::create(&args.output)?;
    input.ensure_apart_from(&output)?;
    let device = args.device.open()?;
    let descs = case.roles().zip(&inputs).map(|(role, array)| array.desc().context(role));
    rehearse(&device, &case, descs.collect::<Result<_>>()?, |_| Ok(()))?;

    let (matrices, parameters): (Vec<_>, Vec<_>) =
        sources.into_iter().partition(|(role, _)| role.is_matrix());
    for (role, entry) in parameters {
        let array = &mut inputs[case.at(role)];
        input.read(entry, 0..entry.elements(), &mut array.bytes)?;
        if role == Role::StaticScale {
            check_static_scale(array)?;
        }
    }

    let written = Vec::from_iter(case.written());
    let entries = written
        .iter()
        .map(|(role, dtype, dims)| Ok(Entry::new(role.name(), file::stored_type(*dtype)?, dims)));
    let mut targets = Header { entries: entries.collect::<Result<_>>()?, metadata: None };
    if args.check {
        output.hold_back()?;
    }
    output.write_all(&targets.lay_out()?)?;

    let (&width, leading) = case.dims.split_last().context("x is a scalar")?;
    let rows: usize = leading.iter().product();
    // A row's results depend on that row alone.
    let block = (BLOCK_ELEMENTS / width).max(1);
    let (mut launches, mut report) = (Vec::new(), Report::default());
    for first in (0..rows).step_by(block) {
        let count = block.min(rows - first);
        case.dims = vec![count, width];
        for &(role, entry) in &matrices {
            let array = &mut inputs[case.at(role)];
            array.dims = vec![count, width];
            input.read(entry, first * width..(first + count) * width, &mut array.bytes)?;
        }
        let mut tensors = Tensors::packed(&device, &case, &inputs)?;
        let (launched, results) = (tensors.run(&device, &case)?, tensors.read()?);
        launches.extend(launched.into_iter().filter(|_| args.explain));
        if args.check {
            let block = case.report(&inputs, &results)?;
            block.ensure_within_bound().with_context(|| match first {
                0 => "the check failed".into(),
                _ => format!("the check failed, counting from row {first}"),
            })?;
            report = report.merge(block);
        }
        for (array, entry) in results.iter().zip(&targets.entries) {
            let row_bytes = entry.bytes() / rows as u64;
            output.write_at(entry.position + first as u64 * row_bytes, &array.bytes)?;
        }
    }

    let shapes = written.iter().map(|(role, dtype, dims)| format!("{role} {dtype} {dims:?}"));
    say(format!("computed on {}: {}", device.info().id, shapes.collect::<Vec<_>>().join(", ")))?;
    if args.check {
        say(format!("against float64: {report}"))?;
    }
    if args.explain {
        console::print(explain::launches(&device, &launches)?)?;
    }
    output.commit()
}

/// The tensors of `header` in the order of their data.
fn sources(header: &Header) -> Result<Vec<(Role, &Entry)>> {
    let found = Role::INPUTS.into_iter().zip(header.only(Role::INPUTS.map(Role::name), "a norm")?);
    let mut sources: Vec<_> = found.filter_map(|(role, entry)| Some((role, entry?))).collect();
    sources.sort_by_key(|(_, entry)| entry.position);
    Ok(sources)
}

/// The norm of `sources`, and its inputs unread.
fn pose(args: &Args, sources: &[(Role, &Entry)]) -> Result<(Case, Vec<Array>)> {
    let inputs = sources.iter().map(|&(role, entry)| Ok((role, unread(entry)?)));
    let inputs: BTreeMap<_, _> = inputs.collect::<Result<_>>()?;
    let stored = inputs.get(&Role::Residual).filter(|_| !args.no_store_residual);
    let options = Options {
        scale_rule: None,
        residual_out: stored.map(|residual| residual.dtype),
        quant: args.quant,
        save_stats: args.save_stats,
        rms: args.rms,
        eps: args.eps,
        weight_offset: args.weight_offset,
        round_residual: args.round_residual,
        round_before_weight: args.round_before_weight,
        quant_group: args.quant_group,
        quant_max: args.quant_max,
        welford: !args.no_welford,
        two_pass: args.two_pass,
        fast_div: !args.exact_div,
    };
    Case::of(inputs, options)
}

/// The library cannot refuse this one, since its value is in the device's memory.
fn check_static_scale(scale: &Array) -> Result<()> {
    for value in scale.values()? {
        ensure!(
            value > 0.0 && value.is_finite(),
            "static_scale must be positive and finite, but is {}",
            value as f32
        );
    }
    Ok(())
}
