//! The `bench gemm` command.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ferrotile::internal::{self, Executed};
use ferrotile::{
    DataType, Device, DeviceId, Gemm, GemmPipeline, GemmPipelineScheduler, Packing, TensorDesc,
    WeightFormat,
};
use ferrotile_suite::gemm::{Case, Options};
use ferrotile_suite::packed::{Product, Weights};
use ferrotile_suite::{Array, Tensors, Workload, rehearse};
use serde_json::{Value, json};

use super::meter::{Meter, Mode, Traffic};
use super::{Method, Shape, checked_rows, report};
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
    shapes: Vec<Shape<3>>,
    /// Any of auto, default, intrawave and interwave
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "auto")]
    schedulers: Vec<Scheduler>,
    /// The shapes of b, or the formats that it is packed in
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
    /// In groups of 128
    Int4,
    Mxfp4,
    Nvfp4,
    Fp8,
    Mxfp8,
}

impl Layout {
    /// The format and the group, if `b` is packed.
    fn coding(self) -> Option<(WeightFormat, usize)> {
        Some(match self {
            Self::Nk | Self::Kn => return None,
            Self::Int4 => (WeightFormat::Int4, 128),
            Self::Mxfp4 => (WeightFormat::Mxfp4, 32),
            Self::Nvfp4 => (WeightFormat::Nvfp4, 16),
            Self::Fp8 => (WeightFormat::Fp8, 128),
            Self::Mxfp8 => (WeightFormat::Mxfp8, 32),
        })
    }

    fn name(self) -> String {
        self.to_possible_value().map_or_else(String::new, |it| it.get_name().into())
    }
}

/// One set of tensors, which every scheduler is measured on.
#[derive(Clone, Copy)]
struct Cell {
    dtype: DataType,
    shape: Shape<3>,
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
    let is_plain = !args.fast_accum && args.schedulers.iter().all(|it| it.0.is_none());
    ensure!(
        is_plain || args.b_layouts.iter().all(|it| it.coding().is_none()),
        "packed weights take neither --schedulers nor --fast-accum"
    );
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
        let mut sets = Sets::new(&meter, cell).with_context(name)?;
        for &Scheduler(scheduler) in &args.schedulers {
            let row = sets.measure(&meter, mode, scheduler).with_context(name)?;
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
    fn cells(&self, shapes: &[Shape<3>]) -> Vec<Cell> {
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
        let mut b = (dtype, [n, k]);
        if let Some(empty) = (Self { shape: Shape([0; 3]), ..*self }).packed() {
            rehearse(device, &empty, empty.input_descs()?, |_| Ok(()))?;
            let Weights { format, group, .. } = empty.weights;
            b = (DataType::U8, [1, Packing::new(format, group, [n, k])?.bytes()]);
        }
        for (dtype, dims) in [(dtype, [m, k]), b, (output, [m, n])] {
            device.zeros::<u8>(TensorDesc::packed(dtype, &dims)?.storage_bytes())?;
        }
        Ok(())
    }

    fn case(&self) -> Case {
        let mut case = Case::new(self.dtype, self.shape.0).output(self.output);
        case.options.fast_accum = self.fast_accum;
        case.options.transpose_b = self.layout == Layout::Nk;
        if self.fused { case.fused() } else { case }
    }

    /// What is measured in its place, if `b` is packed.
    fn packed(&self) -> Option<Product> {
        let (Self { dtype, output, fused, .. }, [m, n, k]) = (*self, self.shape.0);
        let product = Product::new(Weights::new(self.layout.coding()?, [n, k]), m, dtype);
        Some(Product { output, bias: fused.then_some(dtype), ..product })
    }
}

fn either<'a>(plain: &'a Case, packed: Option<&'a Product>) -> &'a dyn Workload {
    packed.map_or(plain, |packed| packed)
}

fn boxed((case, inputs): (impl Workload + 'static, Vec<Array>)) -> (Box<dyn Workload>, Vec<Array>) {
    (Box::new(case), inputs)
}

/// Copies of one product's tensors, enough to keep each launch's data out of the cache.
struct Sets {
    cell: Cell,
    /// The product of the rows that are compared with float64, and its inputs.
    checked: (Box<dyn Workload>, Vec<Array>),
    bytes: usize,
    sets: Vec<Tensors>,
}

impl Sets {
    fn new(meter: &Meter<'_>, cell: Cell) -> Result<Self> {
        let (plain, packed, rows) = (cell.case(), cell.packed(), checked_rows(cell.shape.0[0]));
        let case = either(&plain, packed.as_ref());
        let inputs = case.inputs()?;
        let bytes =
            inputs[0].bytes.len() + inputs[1].bytes.len() + case.outputs()?[0].storage_bytes();
        let count = meter.sets(Traffic { total: bytes, streamed: bytes });
        let sets = (0..count).map(|_| Tensors::packed(meter.device, case, &inputs));
        let sets = sets.collect::<Result<_>>()?;
        let checked = match &packed {
            Some(packed) => boxed(packed.with_rows(&inputs, &rows)),
            None => boxed(plain.with_rows(&inputs, &rows)),
        };
        Ok(Self { cell, checked, bytes, sets })
    }

    fn measure(
        &mut self,
        meter: &Meter<'_>,
        mode: Mode,
        scheduler: Option<GemmPipelineScheduler>,
    ) -> Result<Row> {
        let (device, mut plain, packed) = (meter.device, self.cell.case(), self.cell.packed());
        plain.options.scheduler = scheduler;
        let case = either(&plain, packed.as_ref());
        self.check(device, case).context("the result is wrong")?;
        let pipeline = match packed {
            Some(_) => None,
            None => plain.bind(self.sets[0].views()?).pipeline(device)?,
        };
        let plans = self.sets.iter_mut().map(|set| set.plan(device, case));
        let mut plans: Vec<_> = plans.collect::<Result<_>>()?;
        let kernel = internal::launches(&plans[0])?.first().map(|launch| launch.kernel.name());
        let figures = match mode {
            Mode::Count => Figures::Counted(meter.executed(&mut plans[0])?),
            _ => Figures::Seconds(meter.seconds(&mut plans)?),
        };
        Ok(Row { cell: self.cell, bytes: self.bytes, pipeline, kernel, figures })
    }

    /// Runs the first set, over poison where an earlier scheduler left its result.
    fn check(&mut self, device: &Device, case: &dyn Workload) -> Result<()> {
        let ((part, inputs), set, [m, n, _]) =
            (&self.checked, &mut self.sets[0], self.cell.shape.0);
        let (rows, poison) =
            (checked_rows(m), vec![0xFF; n * self.cell.output.bits() as usize / 8]);
        rows.iter().try_for_each(|row| set.outputs[0].buffer.write(row * poison.len(), &poison))?;
        set.run(device, case)?;
        part.verify(device, inputs, &[set.outputs[0].read_rows(&rows)?])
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

    fn json(&self) -> Value {
        let Cell { dtype, shape: Shape([m, n, k]), output, fused, fast_accum, .. } = self.cell;
        let mut row = json!({
            "op": "gemm", "type": dtype.name(), "out_type": output.name(), "m": m, "n": n, "k": k,
            "b_layout": self.cell.layout.name(), "fused": fused, "fast_accum": fast_accum,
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
        let cell =
            [dtype.name(), output.name(), &self.cell.layout.name(), &shape.to_string(), &scheduler];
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
        "{dtype:11} {c:4} {b:5} {shape:>17} {scheduler:9}{figures}  {kernel}"
    ))
}
