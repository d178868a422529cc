//! The `bench` command.

mod gemm;
mod meter;
mod model;
mod periodic;
mod plot;
mod pool;
mod pooled;
mod report;

use std::fmt;
use std::io::Write;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ferrotile::{DataType, Device, DeviceId, TensorDesc};
use ferrotile_suite::{Benchmark, Size, benchmarks, rehearse};

use self::meter::{Meter, Mode};
use self::pool::Pool;
use self::report::{Report, Row, Start};
use crate::device;
use crate::output::Output;

/// Transformer activations, from one decoding step to a long prefill.
const GPU_SHAPES: &str = "32x8192,3328x4096,32768x768,32768x1024,16384x4096,16384x8192,8192x16384";
const SMALL_SHAPES: &str = "64x768,64x4096";
const HOST_SHAPES: &str = "1x4096";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    family: Option<Family>,
    #[command(flatten)]
    method: Method,
    /// The operations, separated by commas [default: those of norms, casts and RoPE]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = benchmark())]
    ops: Vec<&'static Benchmark>,
    /// The types of x, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "bf16")]
    types: Vec<DataType>,
    /// Shapes such as 16384x4096, separated by commas [default: seven on a GPU, two small ones
    /// elsewhere]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// Also draw each result's share of a copy, as an SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Time the host instead: each launch, opening the device, and the first result
    #[arg(long, conflicts_with_all = ["plot", "footprint"])]
    host: bool,
}

fn benchmark() -> impl TypedValueParser<Value = &'static Benchmark> {
    PossibleValuesParser::new(benchmarks().map(|benchmark| benchmark.name))
        .try_map(|name| benchmarks().find(|it| it.name == name).ok_or("there is no such operation"))
}

/// Operations whose shapes and figures differ from those of the norms and casts.
#[derive(clap::Subcommand)]
enum Family {
    /// Time matrix products
    Gemm {
        #[command(flatten)]
        method: Method,
        #[command(flatten)]
        args: gemm::Args,
    },
    /// Time generation with random weights, beside the memory's limit
    Model(model::Args),
}

/// How any operation is measured.
#[derive(clap::Args)]
struct Method {
    #[command(flatten)]
    device: device::Choice,
    /// How many timings each median is taken from
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    /// The memory that launches rotate through, to keep their data out of the cache [default: 1024
    /// on a GPU, 256 on the CPU, or 32 there for gemm]
    #[arg(long, value_name = "MIB")]
    footprint: Option<u32>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

impl Method {
    /// The footprint in bytes.
    fn footprint(&self, default_mib: u32) -> usize {
        (self.footprint.unwrap_or(default_mib) as usize) << 20
    }
}

/// `N` lengths.
#[derive(Clone, Copy)]
struct Shape<const N: usize = 2>([usize; N]);

impl<const N: usize> FromStr for Shape<N> {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |text: &str| text.trim().parse().ok().filter(|&length| length > 0);
        let lengths: Option<Vec<_>> = text.split(['x', 'X']).map(length).collect();
        lengths.and_then(|lengths| lengths.try_into().ok()).map(Self).context(match N {
            2 => "a shape is ROWSxWIDTH, both above 0, as in 64x4096",
            _ => "a shape is MxNxK, all above 0, as in 16x8192x8192",
        })
    }
}

impl<const N: usize> fmt::Display for Shape<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|length| length.to_string()).join("x"))
    }
}

/// The rows that are compared with float64 before a result is measured.
fn checked_rows(rows: usize) -> [usize; 3] {
    [0, rows / 2, rows - 1]
}

fn with_rows(size: Size, rows: usize) -> Size {
    Size { dims: [rows, size.dims[1]], ..size }
}

pub fn run(args: &Args) -> Result<()> {
    match &args.family {
        Some(Family::Gemm { method, args }) => return gemm::run(args, method),
        Some(Family::Model(args)) => return model::run(args),
        None => {}
    }
    let plot = args.plot.as_deref().map(Output::create).transpose()?;
    let opening = Instant::now();
    let device = args.method.device.open()?;
    let opening = opening.elapsed();
    let mode = mode(&device, args)?;
    let (default_shapes, default_footprint) = match (mode, device.info().id) {
        (Mode::Host, _) => (HOST_SHAPES, 0),
        (Mode::Count, _) => (SMALL_SHAPES, 0),
        (Mode::Time, DeviceId::Cpu) => (SMALL_SHAPES, 256),
        (Mode::Time, _) => (GPU_SHAPES, 1024),
    };
    let default_shapes: Vec<_> =
        default_shapes.split(',').map(str::parse).collect::<Result<_>>()?;
    let shapes = if args.shapes.is_empty() { &default_shapes } else { &args.shapes };
    let defaults = benchmarks().filter(|it| it.is_default);
    let operations = if args.ops.is_empty() { defaults.collect() } else { args.ops.clone() };
    let size = |dtype, Shape(dims)| Size { dtype, fp8: device.native_e4m3(), dims };
    let cells = || operations.iter().flat_map(|&op| shapes.iter().map(move |&shape| (op, shape)));

    let footprint = args.method.footprint(default_footprint);
    let mut meter = Meter::new(&device, mode, footprint, args.method.samples.into());
    for &dtype in &args.types {
        cells().try_for_each(|(op, shape)| validate(&device, op, size(dtype, shape)))?;
    }
    let mut report = Report::start(device.info(), mode, footprint, args.method.json)?;
    for &dtype in &args.types {
        let pool = Pool::new(&device, dtype, shapes, footprint)?;
        for (op, shape @ Shape([rows, width])) in cells() {
            let measure = if op.is_pooled { pooled::measure } else { periodic::measure };
            let measurement = measure(&mut meter, &pool, op.recipe, size(dtype, shape))
                .with_context(|| format!("{} {dtype} {shape}", op.name))?;
            report.add(Row { op: op.name, dtype: dtype.name(), rows, width, measurement })?;
        }
    }
    if let Some(mut output) = plot {
        output
            .write_all(plot::svg(&device.info().name, report.rows(), shapes.len())?.as_bytes())?;
        output.commit()?;
    }
    let first_result = meter.first_result().filter(|_| args.host);
    report.finish(first_result.map(|first_result| Start::new(opening, first_result)))
}

/// Refuses what the library would, or the pool cannot hold, before memory is spent on it.
fn validate(device: &Device, op: &Benchmark, size: Size) -> Result<()> {
    TensorDesc::packed(size.dtype, &size.dims)?;
    let empty = (op.recipe)(with_rows(size, 0));
    rehearse(device, &*empty, empty.input_descs()?, |_| Ok(()))?;
    let types = Pool::TYPES.map(DataType::name).join(", ");
    ensure!(Pool::TYPES.contains(&size.dtype), "x is {}, but only {types} are timed", size.dtype);
    Ok(())
}

fn mode(device: &Device, args: &Args) -> Result<Mode> {
    Ok(match device.info().id {
        DeviceId::Cpu if args.host => bail!("--host times launches, and the CPU makes none"),
        _ if args.host => Mode::Host,
        id if id.is_emulator() && args.plot.is_some() => {
            bail!("--plot draws timings, and the emulator has none")
        }
        id if id.is_emulator() => Mode::Count,
        _ => Mode::Time,
    })
}
