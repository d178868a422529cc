//! The `norm` command, which holds one block of rows in memory at a time.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ferrotile::DataType;
use ferrotile_suite::file;
use ferrotile_suite::norm::{Arrays, Options, Problem, Report, Role, solve, verify};

use crate::header::{Entry, Header};
use crate::input::{Input, cannot_read};
use crate::output::Output;
use crate::{console, device, explain, rehearsal};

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
    let (sources, mut problem) = pose(args, &header).with_context(|| cannot_read(&args.input))?;
    let mut output = Output::create(&args.output)?;
    input.ensure_apart_from(&output)?;
    let device = args.device.open()?;
    rehearsal::norm(&device, &problem)?;

    let (matrices, parameters): (Vec<_>, Vec<_>) =
        sources.into_iter().partition(|(role, _)| role.is_matrix());
    for (role, entry) in parameters {
        input.read(entry, 0..entry.elements(), &mut problem.input_mut(role)?.bytes)?;
    }
    check_static_scale(&problem)?;

    let descs = problem.outputs()?;
    let entries = descs.iter().map(|(role, desc)| {
        Ok(Entry::new(role.name(), file::stored_type(desc.dtype())?, desc.dims()))
    });
    let mut targets = Header { entries: entries.collect::<Result<_>>()?, metadata: None };
    if args.check {
        output.hold_back()?;
    }
    output.write_all(&targets.lay_out()?)?;

    let (&width, leading) = problem.x()?.dims.split_last().context("x is a scalar")?;
    let rows: usize = leading.iter().product();
    // A row's results depend on that row alone.
    let block = (BLOCK_ELEMENTS / width).max(1);
    let (mut launches, mut report) = (Vec::new(), Report::default());
    for first in (0..rows).step_by(block) {
        let count = block.min(rows - first);
        for &(role, entry) in &matrices {
            let array = problem.input_mut(role)?;
            array.dims = vec![count, width];
            input.read(entry, first * width..(first + count) * width, &mut array.bytes)?;
        }
        let (results, launched) = solve(&device, &problem)?;
        launches.extend(launched.into_iter().filter(|_| args.explain));
        if args.check {
            check(&problem, &results, first, &mut report)?;
        }
        for (array, entry) in results.values().zip(&targets.entries) {
            let row_bytes = entry.bytes() / rows as u64;
            output.write_at(entry.position + first as u64 * row_bytes, &array.bytes)?;
        }
    }

    let shapes =
        descs.iter().map(|(role, desc)| format!("{role} {} {:?}", desc.dtype(), desc.dims()));
    say(format!("computed on {}: {}", device.info().id, shapes.collect::<Vec<_>>().join(", ")))?;
    if args.check {
        say(format!("against float64: {report}"))?;
    }
    if args.explain {
        console::print(explain::launches(&device, &launches)?)?;
    }
    output.commit()
}

/// The tensors of `header` in the order of their data, and the norm with its inputs unread.
fn pose<'a>(args: &Args, header: &'a Header) -> Result<(Vec<(Role, &'a Entry)>, Problem)> {
    let found = Role::INPUTS.into_iter().zip(header.only(Role::INPUTS.map(Role::name), "a norm")?);
    let mut sources: Vec<_> = found.filter_map(|(role, entry)| Some((role, entry?))).collect();
    sources.sort_by_key(|(_, entry)| entry.position);
    let inputs = sources.iter().map(|&(role, entry)| Ok((role, entry.unread()?)));
    let inputs: Arrays = inputs.collect::<Result<_>>()?;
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
    let problem = Problem { inputs, options };
    problem.x()?;
    Ok((sources, problem))
}

/// The library cannot refuse this one, since its value is in the device's memory.
fn check_static_scale(problem: &Problem) -> Result<()> {
    let Some(scale) = problem.inputs.get(&Role::StaticScale) else { return Ok(()) };
    for value in scale.values()? {
        ensure!(
            value > 0.0 && value.is_finite(),
            "static_scale must be positive and finite, but is {}",
            value as f32
        );
    }
    Ok(())
}

/// Fails unless the block that starts at row `first` is within the bound, and adds it to `total`.
fn check(block: &Problem, results: &Arrays, first: usize, total: &mut Report) -> Result<()> {
    let report = verify(block, results)?;
    report.ensure_within_bound().with_context(|| match first {
        0 => "the check failed".into(),
        _ => format!("the check failed, counting from row {first}"),
    })?;
    total.elements += report.elements;
    total.correctly_rounded += report.correctly_rounded;
    total.max_error = total.max_error.max(report.max_error);
    total.share_of_bound = total.share_of_bound.max(report.share_of_bound);
    Ok(())
}
