//! Describes a product briefly.

use std::collections::BTreeMap;

use ferrotile::GemmPipelineScheduler;

use super::placement::Placement;
use crate::prelude::*;

/// The inputs that a product can have, in their order. Only `a` and `b` are needed.
pub const NAMES: [&str; 9] =
    ["a", "b", "bias", "a_scale", "b_scale", "a_block_scale", "b_block_scale", "residual", "ends"];

/// The choices that need no tensor.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The type of `c`.
    pub output: DataType,
    /// `b` is `[N, K]`, and not `[K, N]`.
    pub transpose_b: bool,
    /// Sums stay in the matrix unit.
    pub fast_accum: bool,
    /// Overrides the planner.
    pub scheduler: Option<GemmPipelineScheduler>,
}

impl Options {
    /// Writes `c` in the inputs' type if that has 16 bits, and otherwise in f32, which holds any
    /// sum of 8-bit products.
    pub fn for_input(dtype: DataType) -> Self {
        let output = if dtype.bits() == 16 { dtype } else { F32 };
        Self { output, transpose_b: true, fast_accum: false, scheduler: None }
    }
}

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
        let takes_vectors = internal::target(device).is_some_and(|gpu| {
            gpu.multiplies_columns(size) || gpu == internal::Target::Gfx950 && size == 2
        });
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
    /// Everything that needs no tensor.
    pub options: Options,
    /// One of `internal::gemm_choices`, in place of the planner's.
    pub(crate) choice: Option<usize>,
    pub(crate) split_k: bool,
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
            choice: None,
            split_k: false,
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

    /// The product of these `named` inputs, and those in its order. Of two with one name, the later
    /// counts. M and N are 0 for an input that is no matrix, which the library goes on to refuse.
    pub fn of(
        named: impl IntoIterator<Item = (impl Into<String>, Array)>,
        transpose_b: bool,
    ) -> Result<(Self, Vec<Array>)> {
        let mut named = BTreeMap::from_iter(named.into_iter().map(|(name, it)| (name.into(), it)));
        let inputs = NAMES.map(|name| named.remove(name));
        if let Some(name) = named.keys().next() {
            bail!("a product reads no {name:?}");
        }
        let [a, b, bias, a_scale, b_scale, a_blocks, b_blocks, residual, ends] =
            inputs.each_ref().map(Option::as_ref);
        let a = a.context("there is no tensor named a")?;
        let shape = match (&a.dims[..], &b.context("there is no tensor named b")?.dims[..]) {
            (&[m, k], &[.., rows, columns]) => [m, if transpose_b { rows } else { columns }, k],
            _ => [0; 3],
        };
        let case = Self {
            options: Options { transpose_b, ..Options::for_input(a.dtype) },
            bias: bias.map(|array| array.dtype),
            scales: [a_scale, b_scale].map(|scale| scale.map_or(Scale::Absent, |_| Scale::Each)),
            blocks: [a_blocks.is_some(), b_blocks.is_some()],
            residual: residual.map(|array| array.dtype),
            // These serve only to draw the input, and the reference reads that.
            ends: ends.map(|_| &[][..]),
            ..Self::new(a.dtype, shape)
        };
        Ok((case, inputs.into_iter().flatten().collect()))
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
}
