//! Finds an input for each of the norm's kernels by asking the planner, and so names none of them.

use std::collections::BTreeMap;

use anyhow::Result;
use ferrotile::{Buffer, Device, TensorDesc};

use super::options::{Change, OPTIONS};
use super::sweep::{ON_CHIP, shape, tile_widths};
use super::{FLOATS, NORMS, QUANTS};
use crate::Array;
use crate::coverage::Launched;
use crate::norm::{Case, bind};

/// The most outputs that a norm has.
const OUTPUTS: usize = 5;

/// Plans every option at every tile's width, and checks each case that reaches a new kernel.
pub(crate) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    let widths = tile_widths(8).chain([ON_CHIP + 8]).flat_map(|width| [width, width - 1]);
    let mut scratch = Scratch::new(device)?;
    let neutral: [Change; 2] = [|case| case, |case| case.set(|o| o.two_pass = true)];
    let changes = neutral.into_iter().chain(OPTIONS.iter().map(|&(_, change)| change));
    for (width, dtype) in widths.flat_map(|width| FLOATS.map(|dtype| (width, dtype))) {
        for plain in NORMS.map(|(_, recipe)| recipe(dtype, &shape(width))) {
            let changed = changes.clone().map(|change| change(plain.clone()));
            let quantised = QUANTS.map(|quant| plain.clone().quant(quant));
            let grouped = quantised.clone().map(|case| case.group(128));
            for case in changed.chain(quantised).chain(grouped) {
                if case.explaining(|| scratch.record(&case, launched))? {
                    case.check(device)?;
                }
            }
        }
    }
    Ok(())
}

/// Buffers that any case fits in, so that planning one allocates nothing on the device.
struct Scratch<'a> {
    device: &'a Device,
    input: Buffer<f32>,
    outputs: Vec<Buffer<f32>>,
}

impl<'a> Scratch<'a> {
    fn new(device: &'a Device) -> Result<Self> {
        let buffer = || device.zeros(shape(ON_CHIP + 8).iter().product());
        let outputs = (0..OUTPUTS).map(|_| buffer()).collect::<Result<_, _>>()?;
        Ok(Self { device, input: buffer()?, outputs })
    }

    fn record(&mut self, case: &Case, launched: &mut Launched) -> Result<bool> {
        let hollow =
            |_, dtype, dims: &[usize]| Ok(Array { dtype, dims: dims.into(), bytes: vec![] });
        let problem = case.problem_of(hollow)?;
        let (mut inputs, mut outputs) = (BTreeMap::new(), BTreeMap::new());
        for (&role, Array { dtype, dims, .. }) in &problem.inputs {
            inputs.insert(role, self.input.view_as(TensorDesc::packed(*dtype, dims)?)?);
        }
        for ((role, desc), buffer) in problem.outputs()?.into_iter().zip(&mut self.outputs) {
            outputs.insert(role, buffer.view_mut_as(desc)?);
        }
        launched.record(&bind(&problem.options, inputs, outputs)?.plan(self.device)?)
    }
}
