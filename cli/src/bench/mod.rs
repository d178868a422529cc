//! The `bench` command.

mod meter;
mod norm;
mod pool;
mod report;

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use ferrotile::{DataType, DeviceId};

use self::meter::Meter;
use self::pool::Pool;
use self::report::{Report, Row};
use crate::device;

/// Transformer activations, from one decoding step to a long prefill.
const GPU_SHAPES: &str = "32x8192,3328x4096,32768x768,32768x1024,16384x4096,16384x8192,8192x16384";
const SMALL_SHAPES: &str = "64x768,64x4096";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    device: device::Choice,
    /// The operations, separated by commas [default: all]
    #[arg(long, alias = "op", value_name = "LIST", value_delimiter = ',')]
    ops: Vec<Operation>,
    /// The types of x, separated by commas
    #[arg(
        long,
        alias = "type",
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "bf16"
    )]
    types: Vec<DataType>,
    /// Shapes such as 16384x4096, separated by commas [default: seven on a GPU, two small ones
    /// elsewhere]
    #[arg(long, alias = "shape", value_name = "LIST", value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// How many timings each median is taken from
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    samples: u16,
    /// The memory that launches rotate through, to keep their data out of the cache [default: 1024
    /// on a GPU, 256 on the CPU]
    #[arg(long, value_name = "MIB")]
    footprint: Option<u32>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Operation {
    Layernorm,
    Rmsnorm,
    AddLayernorm,
    AddRmsnorm,
    AddRmsnormFp8,
    AddLayernormSmoothS8,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.pad(value.get_name()))
    }
}

#[derive(Clone, Copy)]
struct Shape {
    rows: usize,
    width: usize,
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |text: &str| text.trim().parse().ok().filter(|&length| length > 0);
        let lengths = text.split_once(['x', 'X']).and_then(|(a, b)| length(a).zip(length(b)));
        let (rows, width) =
            lengths.context("a shape is ROWSxWIDTH, both above 0, as in 64x4096")?;
        Ok(Self { rows, width })
    }
}

pub fn run(args: &Args) -> Result<()> {
    let device = args.device.open()?;
    let (default_shapes, default_footprint) = match device.info().id {
        DeviceId::Cpu => (SMALL_SHAPES, 256),
        DeviceId::Emulator => (SMALL_SHAPES, 0),
        _ => (GPU_SHAPES, 1024),
    };
    let default_shapes: Vec<_> =
        default_shapes.split(',').map(str::parse).collect::<Result<_>>()?;
    let shapes = if args.shapes.is_empty() { &default_shapes } else { &args.shapes };
    let operations = if args.ops.is_empty() { Operation::value_variants() } else { &args.ops };
    let cells = || operations.iter().flat_map(|&op| shapes.iter().map(move |&shape| (op, shape)));
    for &dtype in &args.types {
        cells().try_for_each(|(_, shape)| norm::validate(&device, dtype, shape))?;
    }

    let footprint = (args.footprint.unwrap_or(default_footprint) as usize) << 20;
    let mut meter = Meter::new(&device, footprint, args.samples.into());
    let mut report = Report::start(device.info(), footprint, args.json)?;
    for &dtype in &args.types {
        let pool = Pool::new(&device, dtype, shapes, footprint)?;
        for (operation, shape) in cells() {
            let Shape { rows, width } = shape;
            let measurement = norm::measure(&mut meter, &pool, operation, shape)
                .with_context(|| format!("{operation} {dtype} {rows}x{width}"))?;
            let (op, dtype) = (operation.to_string(), dtype.name());
            report.add(Row { op, dtype, rows, width, measurement })?;
        }
    }
    report.finish()
}
