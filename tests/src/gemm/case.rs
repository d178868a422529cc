//! Describes a product briefly, makes its inputs, and checks it.

use std::fmt;

use anyhow::{Context, Result};
use fastrand::Rng;
use ferrotile::DataType::{F8E4M3, F8E5M2, F32, S8, S32};
use ferrotile::{DataType, Device, GemmPipelineScheduler, internal};

use super::staged::Placement;
use super::{Inputs, Options, Problem, verify};
use crate::Array;

/// How many values an input is drawn from, since drawing each element afresh would take longer than
/// the product.
const DRAWN: usize = 509;

/// The form of `dtype` that `device` multiplies: only OCP's fp8 types can change.
pub fn native_type(device: &Device, dtype: DataType) -> DataType {
    match (internal::target(device), dtype) {
        (Some(target), F8E4M3) => target.spec().native_fp8[0],
        (Some(target), F8E5M2) => target.spec().native_fp8[1],
        _ => dtype,
    }
}

/// How many scales one side has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scale {
    Absent,
    One,
    Each,
}

/// The layouts that have kernels of their own, given a shape that allows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// `a` and `b` in aligned rows along K.
    Rows,
    /// `b` as `[K, N]`, with an N that suits [`Class::width`].
    Columns,
    /// That, and `a` as `[K, M]`. Only 16-bit types have kernels for it.
    Transposed,
    /// Misaligned.
    Any,
}

impl Class {
    pub(crate) const ALL: [Self; 3] = [Self::Rows, Self::Columns, Self::Any];

    /// The least N from `n` on that every class takes on `device`.
    pub(crate) fn width(device: &Device, dtype: DataType, n: usize) -> usize {
        let size = dtype.bits() / 8;
        let takes_vectors =
            internal::target(device).is_some_and(|gpu| gpu.multiplies_columns(size));
        n.next_multiple_of(if takes_vectors { 8 } else { 2 })
    }

    /// The class of the kernel with this name.
    pub(crate) fn of_kernel(name: &str) -> Self {
        match name.rsplit('_').next() {
            Some("columns") => Self::Columns,
            Some("any") => Self::Any,
            _ => Self::Rows,
        }
    }
}

/// A product of normal random inputs, which depend only on these fields.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub(crate) dtype: DataType,
    /// M, N and K.
    pub(crate) shape: [usize; 3],
    pub(crate) options: Options,
    pub(crate) bias: Option<DataType>,
    /// Of `a`, then of `b`.
    pub(crate) scales: [Scale; 2],
    pub(crate) scale_type: DataType,
    /// Whether `a` has block scales, and whether `b` has.
    pub(crate) blocks: [bool; 2],
    pub(crate) residual: Option<DataType>,
    pub(crate) ends: Option<&'static [i32]>,
    /// The mean of `a` and `b`, in deviations.
    pub(crate) mean: f64,
    pub(crate) seed: u64,
    pub(crate) placement: Placement,
}

impl Case {
    /// A plain product of `dtype` with `shape` as M, N and K.
    pub fn new(dtype: DataType, shape: [usize; 3]) -> Self {
        Self {
            dtype,
            shape,
            options: Options::for_input(dtype),
            bias: None,
            scales: [Scale::Absent; 2],
            scale_type: F32,
            blocks: [false; 2],
            residual: None,
            ends: None,
            mean: 0.0,
            seed: 0,
            placement: Placement::default(),
        }
    }

    /// With `c` of this type.
    pub fn output(self, output: DataType) -> Self {
        Self { options: Options { output, ..self.options }, ..self }
    }

    /// With a scale for each row and column, and a bias of `c`'s type.
    pub fn fused(self) -> Self {
        Self { bias: Some(self.options.output), scales: [Scale::Each; 2], ..self }
    }

    pub(crate) fn scheduler(self, scheduler: GemmPipelineScheduler) -> Self {
        Self { options: Options { scheduler: Some(scheduler), ..self.options }, ..self }
    }

    /// Every input ends its buffer, so that the emulator catches a read past it.
    pub(crate) fn class(mut self, class: Class) -> Self {
        let Placement { a, b, vectors, blocks, residual, .. } = &mut self.placement;
        [a.flush, b.flush, vectors.flush, blocks.flush, residual.flush] = [true; 5];
        a.by_column = class == Class::Transposed;
        b.by_column = a.by_column || class == Class::Columns;
        (a.offset, b.offset) = if class == Class::Any { (1, 3) } else { (0, 0) };
        self
    }

    /// The inputs, with `b` as `[N, K]`.
    pub fn problem(&self) -> Result<Problem> {
        let ([m, n, k], random) = (self.shape, &mut Rng::with_seed(self.seed));
        let deviation = if self.dtype == S8 { 32.0 } else { 1.0 };
        let spread = (self.mean * deviation, deviation);
        let of_groups = |dims: &[usize]| [self.ends.map(<[_]>::len).as_slice(), dims].concat();
        let mut scale = |scale, dims: &[usize]| match scale {
            Scale::Absent => Ok(None),
            Scale::One => {
                draw(random, self.scale_type, &[], (0.7 / deviation, 0.1 / deviation)).map(Some)
            }
            Scale::Each => {
                draw(random, self.scale_type, dims, (0.5 / deviation, 0.5 / deviation)).map(Some)
            }
        };
        let (a_scale, b_scale) =
            (scale(self.scales[0], &[m])?, scale(self.scales[1], &of_groups(&[n]))?);
        let (a, b) = (
            draw(random, self.dtype, &[m, k], spread)?,
            draw(random, self.dtype, &of_groups(&[n, k]), spread)?,
        );
        let mut optional = |dtype: Option<_>, dims: &[usize], spread| {
            dtype.map(|dtype| draw(random, dtype, dims, spread)).transpose()
        };
        let ([a_blocks, b_blocks], block_spread) =
            (self.blocks.map(|has| has.then_some(F32)), (0.5 / deviation, 0.5 / deviation));
        let inputs = Inputs {
            a,
            b,
            bias: optional(self.bias, &of_groups(&[n]), (0.0, 4.0))?,
            a_scale,
            b_scale,
            a_block_scale: optional(a_blocks, &[m, k.div_ceil(128)], block_spread)?,
            b_block_scale: optional(
                b_blocks,
                &of_groups(&[n.div_ceil(128), k.div_ceil(128)]),
                block_spread,
            )?,
            residual: optional(self.residual, &[m, n], (0.0, 4.0))?,
            ends: self.ends.map(|ends| Array {
                dtype: S32,
                dims: vec![ends.len()],
                bytes: ends.iter().flat_map(|end| end.to_le_bytes()).collect(),
            }),
        };
        Ok(Problem { inputs, options: self.options })
    }

    /// Runs the case, and returns `c` if it is within the bound and nothing else was written.
    pub(crate) fn check(&self, device: &Device) -> Result<Array> {
        self.check_edited(device, |_| Ok(()))
    }

    /// As [`Case::check`], after `edit` has changed the inputs.
    pub(crate) fn check_edited(
        &self,
        device: &Device,
        edit: impl FnOnce(&mut Inputs<Array>) -> Result<()>,
    ) -> Result<Array> {
        self.explaining(|| {
            let mut problem = self.problem()?;
            edit(&mut problem.inputs)?;
            let c = self.placement.run(device, &problem)?;
            verify(device, &problem, &c)?.ensure_within_bound()?;
            Ok(c)
        })
    }

    /// Adds the case to any error of `work`.
    pub(crate) fn explaining<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().with_context(|| format!("in {self}"))
    }
}

fn draw(random: &mut Rng, dtype: DataType, dims: &[usize], spread: (f64, f64)) -> Result<Array> {
    let mut array = Array::zeros(dtype, dims)?;
    let count = DRAWN.min(dims.iter().product());
    let drawn = Array::normal(dtype, &[count], spread, random.u64(..))?;
    let size = array.element_bytes();
    for element in array.bytes.chunks_exact_mut(size) {
        element.copy_from_slice(&drawn.bytes[random.u32(..count as u32) as usize * size..][..size]);
    }
    Ok(array)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}
