//! The `bench gemm` command.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use ferrotile::internal::{self, Executed};
use ferrotile::{
    Buffer, DataType, Device, DeviceId, Gemm, GemmPipeline, GemmPipelineScheduler, TensorDesc,
};
use ferrotile_suite::Array;
use ferrotile_suite::gemm::{Case, Inputs, Options, Problem, verify};
use serde_json::{Value, json};

use super::meter::{Meter, Mode, Traffic};
use super::{Method, report};
use crate::gemm::output_type;
use crate::{console, device, explain};

/// From a decoding step, which streams `b` once, to a prefill, which the matrix cores bound.
const GPU_SHAPES: &str = "1x8192x8192,16x8192x8192,128x8192x8192,1024x4096x4096,4096x4096x4096";
const SMALL_SHAPES: &str = "1x768x768,256x256x768";

#[derive(clap::Args)]
pub struct Args {
    /// The types of a and b, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "bf16")]
    types: Vec<DataType>,
    /// Shapes as MxNxK, separated by commas [default: five on a GPU, two small ones elsewhere]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// Any of auto, default, intrawave and interwave
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "auto")]
    schedulers: Vec<Scheduler>,
    /// The shapes of b
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "nk")]
    b_layouts: Vec<Layout>,
    /// The types of c [default: a's type if it has 16 bits, else f32]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = output_type)]
    out_dtypes: Vec<DataType>,
    /// Also apply a scale to each row and column, and a bias
    #[arg(long)]
    fused: bool,
    /// Sum in the matrix unit alone, as `gemm --fast-accum` does
    #[arg(long)]
    fast_accum: bool,
}

/// M, N and K.
#[derive(Clone, Copy)]
struct Shape([usize; 3]);

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let length = |text: &str| text.trim().parse().ok().filter(|&length| length > 0);
        let lengths: Option<Vec<_>> = text.split(['x', 'X']).map(length).collect();
        let lengths = lengths.and_then(|lengths| lengths.try_into().ok());
        lengths.map(Self).context("a shape is MxNxK, all above 0, as in 16x8192x8192")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|length| length.to_string()).join("x"))
    }
}

/// None leaves the choice to the planner.
#[derive(Clone, Copy)]
struct Scheduler(Option<GemmPipelineScheduler>);

impl FromStr for Scheduler {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self((!text.eq_ignore_ascii_case("auto")).then(|| text.parse()).transpose()?))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Layout {
    /// [N, K], as in a linear layer
    Nk,
    /// [K, N]
    Kn,
}

/// One set of tensors, which every scheduler is measured on.
#[derive(Clone, Copy)]
struct Cell {
    dtype: DataType,
    shape: Shape,
    layout: Layout,
    output: DataType,
    fused: bool,
    fast_accum: bool,
}

pub(super) fn run(args: &Args, method: &Method) -> Result<()> {
    let device = method.device.open()?;
    let (mode, default_shapes, default_footprint) = match device.info().id {
        id if id.is_emulator() => (Mode::Count, SMALL_SHAPES, 0),
        DeviceId::Cpu => (Mode::Time, SMALL_SHAPES, 32),
        _ => (Mode::Time, GPU_SHAPES, 1024),
    };
    let default_shapes: Vec<_> =
        default_shapes.split(',').map(str::parse).collect::<Result<_>>()?;
    let cells = args.cells(if args.shapes.is_empty() { &default_shapes } else { &args.shapes });
    cells.iter().try_for_each(|cell| cell.validate(&device).with_context(|| cell.name()))?;

    let footprint = method.footprint(default_footprint);
    let meter = Meter::new(&device, mode, footprint, method.samples.into());
    if !method.json {
        print_heading(&device, mode, footprint)?;
    }
    let mut results = Vec::new();
    for cell in cells {
        let name = || cell.name();
        let mut workload = Workload::new(&meter, cell).with_context(name)?;
        for &Scheduler(scheduler) in &args.schedulers {
            let row = workload.measure(&meter, mode, scheduler).with_context(name)?;
            if !method.json {
                row.print()?;
            }
            results.push(row.json());
        }
    }
    if method.json {
        console::print(
            json!({ "device": report::device_json(device.info()), "results": results }),
        )?;
    }
    Ok(())
}

impl Args {
    fn cells(&self, shapes: &[Shape]) -> Vec<Cell> {
        let mut cells = Vec::new();
        for &dtype in &self.types {
            let default = [Options::for_input(dtype).output];
            let outputs = if self.out_dtypes.is_empty() { &default[..] } else { &self.out_dtypes };
            for (&shape, &layout) in
                shapes.iter().flat_map(|s| self.b_layouts.iter().map(move |l| (s, l)))
            {
                let Self { fused, fast_accum, .. } = *self;
                let cell = |&output| Cell { dtype, shape, layout, output, fused, fast_accum };
                cells.extend(outputs.iter().map(cell));
            }
        }
        cells
    }
}

impl Cell {
    fn name(&self) -> String {
        format!("gemm {} {}", self.dtype, self.shape)
    }

    /// Refuses what the library would, or what cannot fit, before time is spent on any data.
    fn validate(&self, device: &Device) -> Result<()> {
        let (Self { dtype, output, .. }, [m, n, k]) = (*self, self.shape.0);
        let (nothing, mut nowhere) = (device.zeros::<u8>(0)?, device.zeros::<u8>(0)?);
        let no_rows = nothing.view_as(TensorDesc::packed(dtype, &[0, k])?)?;
        let c = nowhere.view_mut_as(TensorDesc::packed(output, &[0, 0])?)?;
        Gemm::new(no_rows.clone(), no_rows, c).pipeline(device)?;
        for (dtype, dims) in [(dtype, [m, k]), (dtype, [n, k]), (output, [m, n])] {
            device.zeros::<u8>(TensorDesc::packed(dtype, &dims)?.storage_bytes())?;
        }
        Ok(())
    }

    fn problem(&self) -> Result<Problem> {
        let case = Case::new(self.dtype, self.shape.0).output(self.output);
        let mut problem = if self.fused { case.fused() } else { case }.problem()?;
        problem.options.fast_accum = self.fast_accum;
        if self.layout == Layout::Kn {
            // The values are random, so they need not move.
            problem.inputs.b.dims.reverse();
            problem.options.transpose_b = false;
        }
        Ok(problem)
    }
}

/// The tensors of one launch.
struct Set {
    inputs: Inputs<(Buffer<u8>, TensorDesc)>,
    c: Buffer<u8>,
    c_desc: TensorDesc,
}

impl Set {
    fn bind(&mut self, options: &Options) -> Result<Gemm<'_>> {
        let inputs = self.inputs.try_map(|(buffer, desc)| Ok(buffer.view_as(desc.clone())?))?;
        Ok(options.bind(inputs, self.c.view_mut_as(self.c_desc.clone())?))
    }
}

/// Copies of one problem, enough to keep each launch's data out of the cache.
struct Workload {
    cell: Cell,
    /// The part of the problem that is compared with float64, and its rows.
    checked: (Problem, [usize; 3]),
    bytes: usize,
    sets: Vec<Set>,
}

impl Workload {
    fn new(meter: &Meter<'_>, cell: Cell) -> Result<Self> {
        let (problem, [m, n, _]) = (cell.problem()?, cell.shape.0);
        let c_desc = TensorDesc::packed(cell.output, &[m, n])?;
        let bytes =
            problem.inputs.a.bytes.len() + problem.inputs.b.bytes.len() + c_desc.storage_bytes();
        let set = |_| {
            let c = meter.device.zeros(c_desc.storage_bytes())?;
            Ok(Set { inputs: problem.upload(meter.device)?, c, c_desc: c_desc.clone() })
        };
        let count = meter.sets(Traffic { total: bytes, streamed: bytes });
        let (sets, rows) = ((0..count).map(set).collect::<Result<_>>()?, [0, m / 2, m - 1]);
        Ok(Self { cell, checked: (problem.with_rows(&rows), rows), bytes, sets })
    }

    fn measure(
        &mut self,
        meter: &Meter<'_>,
        mode: Mode,
        scheduler: Option<GemmPipelineScheduler>,
    ) -> Result<Row> {
        let (device, options) = (meter.device, Options { scheduler, ..self.checked.0.options });
        self.check(device, &options).context("the result is wrong")?;
        let pipeline = self.sets[0].bind(&options)?.pipeline(device)?;
        let plans = self.sets.iter_mut().map(|set| Ok(set.bind(&options)?.plan(device)?));
        let mut plans: Vec<_> = plans.collect::<Result<_>>()?;
        let kernel = internal::launches(&plans[0])?.first().map(|launch| launch.kernel.name());
        let figures = match mode {
            Mode::Count => Figures::Counted(meter.executed(&mut plans[0])?),
            _ => Figures::Seconds(meter.seconds(&mut plans)?),
        };
        Ok(Row { cell: self.cell, bytes: self.bytes, pipeline, kernel, figures })
    }

    /// Runs the first set, over poison where an earlier scheduler left its result.
    fn check(&mut self, device: &Device, options: &Options) -> Result<()> {
        let ((problem, rows), set) = (&self.checked, &mut self.sets[0]);
        let mut c = Array::zeros(options.output, &problem.output_dims())?;
        let row_bytes = c.row(0).len();
        rows.iter().try_for_each(|row| set.c.write(row * row_bytes, &vec![0xFF; row_bytes]))?;
        set.bind(options)?.run(device)?;
        for (row, bytes) in rows.iter().zip(c.bytes.chunks_mut(row_bytes)) {
            set.c.read(row * row_bytes, bytes)?;
        }
        verify(device, problem, &c)?.ensure_within_bound()
    }
}

enum Figures {
    Seconds(f64),
    Counted(Executed),
}

struct Row {
    cell: Cell,
    /// In `a`, `b` and `c`.
    bytes: usize,
    pipeline: Option<GemmPipeline>,
    kernel: Option<&'static str>,
    figures: Figures,
}

impl Row {
    /// Microseconds, TFLOP/s and GB/s.
    fn rates(&self, seconds: f64) -> [f64; 3] {
        let operations = self.cell.shape.0.iter().fold(2.0, |product, &len| product * len as f64);
        [seconds * 1e6, operations / seconds / 1e12, self.bytes as f64 / seconds / 1e9]
    }

    fn layout(&self) -> &'static str {
        if self.cell.layout == Layout::Nk { "nk" } else { "kn" }
    }

    fn json(&self) -> Value {
        let Cell { dtype, shape: Shape([m, n, k]), output, fused, fast_accum, .. } = self.cell;
        let mut row = json!({
            "op": "gemm", "type": dtype.name(), "out_type": output.name(), "m": m, "n": n, "k": k,
            "b_layout": self.layout(), "fused": fused, "fast_accum": fast_accum,
            "bytes": self.bytes, "kernel": self.kernel, "pipeline": explain::pipeline(self.pipeline),
        });
        match self.figures {
            Figures::Counted(executed) => row["executed"] = explain::executed(executed),
            Figures::Seconds(seconds) => {
                let names = ["microseconds", "tflop_per_s", "gb_per_s"];
                names
                    .into_iter()
                    .zip(self.rates(seconds))
                    .for_each(|(name, x)| row[name] = x.into());
            }
        }
        row
    }

    fn print(&self) -> Result<()> {
        let figures = match self.figures {
            Figures::Counted(Executed { valu, salu, vmem, lds, mfma }) => {
                [mfma, valu, salu, vmem, lds].map(|count| format!("{count:10}")).concat()
            }
            Figures::Seconds(seconds) => self.rates(seconds).map(|x| format!("{x:10.3}")).concat(),
        };
        let Cell { dtype, shape, output, .. } = self.cell;
        let scheduler = self.pipeline.map_or("-".into(), |pipeline| pipeline.scheduler.to_string());
        let cell = [dtype.name(), output.name(), self.layout(), &shape.to_string(), &scheduler];
        print_line(cell, &figures, self.kernel.unwrap_or("-"))
    }
}

fn print_heading(device: &Device, mode: Mode, footprint: usize) -> Result<()> {
    console::print(format_args!("{}: {}", device.info().id, device::describe(device.info())))?;
    let (caption, headings): (_, &[_]) = match mode {
        Mode::Count => (
            "Counts of wave instructions in a launch. These are not timings.".into(),
            &["mfma", "valu", "salu", "vmem", "lds"],
        ),
        _ => (
            format!("Medians, rotating through {} MiB.", footprint >> 20),
            &["us", "TFLOP/s", "GB/s"],
        ),
    };
    console::print(caption)?;
    let headings: Vec<_> = headings.iter().map(|heading| format!("{heading:>10}")).collect();
    print_line(["type", "c", "b", "MxNxK", "scheduler"], &headings.concat(), "kernel")
}

fn print_line(
    [dtype, c, b, shape, scheduler]: [&str; 5],
    figures: &str,
    kernel: &str,
) -> Result<()> {
    console::print(format_args!(
        "{dtype:11} {c:4} {b:2} {shape:>17} {scheduler:9}{figures}  {kernel}"
    ))
}
