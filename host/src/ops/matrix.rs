//! Tensors of one or two dimensions, for kernels whose workgroups each have a row or a piece of one.

use ferrotile_device::abi::{Counted, Lines, Numbered, Pieces, Place};
use ferrotile_device::entry::Argument;
use ferrotile_device::geometry::{EXCHANGE_LDS_BYTES, Geometry, VECTOR_LEN};

use super::checks::check_shape;
use crate::cpu::span::{Span, pointer};
use crate::plan::MAX_WIDTH;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit, pieces};
use crate::runtime::module::Kernel;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Result, Tensor};

/// The two sides of a tensor.
pub(super) fn sides(name: &str, tensor: &Tensor<'_>) -> Result<[usize; 2]> {
    let dims = tensor.desc().dims();
    require!(dims.len() == 2, "{name} has shape {dims:?}, but must have two dimensions");
    Ok([dims[0], dims[1]])
}

/// Rows whose columns adjoin.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub(super) start: Operand,
    /// In bytes.
    pub(super) stride: u64,
    pub(super) columns: u32,
}

impl Matrix {
    /// A `tensor` that has the shape of `model`.
    pub(super) fn like(
        name: &'static str,
        tensor: &Tensor<'_>,
        model: (&str, &Tensor<'_>),
        device: &Device,
    ) -> Result<Self> {
        let (start, dims) = (tensor.rows_like(name, model, device)?, sides(name, tensor)?);
        require!(
            dims[0].max(dims[1]) <= MAX_WIDTH,
            "{name} has shape {dims:?}, but neither side may pass {MAX_WIDTH}"
        );
        let stride = if dims[0] > 1 { tensor.byte_stride(0) } else { 0 };
        Ok(Self { start, stride, columns: dims[1] as u32 })
    }

    /// A `tensor` of one of these `types` and with these `dims`, which are one or two.
    pub(super) fn of(
        name: &'static str,
        tensor: &Tensor<'_>,
        types: &[DataType],
        dims: &[usize],
        device: &Device,
    ) -> Result<Self> {
        let (dtype, names) = (tensor.desc().dtype(), types.iter().map(|it| it.name()));
        require!(
            types.contains(&dtype),
            "{name} is {dtype}, but must be {}",
            Vec::from_iter(names).join(" or ")
        );
        check_shape(name, tensor.desc(), dims)?;
        if dims.len() > 1 {
            return Self::like(name, tensor, (name, tensor), device);
        }
        let stride = if dims[0] > 1 { tensor.byte_stride(0) } else { 0 };
        Ok(Self { start: tensor.operand(name, device)?, stride, columns: 1 })
    }

    /// Without the rows before the `first`.
    pub(super) fn from(self, first: u64) -> Self {
        Self { start: self.start.advanced(first * self.stride), ..self }
    }

    /// Its rows from the `first` on.
    pub(super) fn place(self, first: u64) -> Place {
        Place { start: Some(self.from(first).start), steps: [self.stride, 0] }
    }

    /// The same, with their width in elements of `dtype`.
    pub(super) fn spans(matrix: impl Into<Option<Self>>, first: u64, dtype: DataType) -> Counted {
        let none = Counted { place: Place { start: None, steps: [0; 2] }, len: 0 };
        matrix.into().map_or(none, |it| Counted {
            place: it.place(first),
            len: it.columns * (it.start.dtype.bits() / dtype.bits()),
        })
    }

    pub(super) fn lines(self, rows: u32) -> Lines {
        Lines { start: Some(self.start), stride: self.stride, size: [rows, self.columns] }
    }

    pub(super) fn is_ragged(self) -> bool {
        !(self.columns.is_multiple_of(VECTOR_LEN)
            && self.start.has_vectors(VECTOR_LEN, self.stride))
    }

    /// A `row` of floats, in host memory.
    pub(super) fn span(self, row: u64) -> Span {
        Span::new(self.start, row * self.stride)
    }

    /// Where any `row` starts there.
    pub(super) fn row<T>(self, row: u64) -> *mut T {
        pointer(self.start, row * self.stride).cast()
    }
}

/// Rows that each have a workgroup.
pub(super) fn alone(rows: u32, width: u32, lanes: u32) -> Geometry {
    Geometry { rows, width, lanes, workgroup_rows: 1, prefetch_rows: 0 }
}

/// As many threads as hold so many `columns`, in whole waves, up to the `most`.
fn lanes(gpu: &Gpu, columns: u32, most: u32) -> u32 {
    columns.div_ceil(VECTOR_LEN).next_multiple_of(gpu.target.spec().wave_size).min(most)
}

/// Launches a workgroup for each piece of each row, of at most so many `threads`, which hold so many `vectors`. `args` is
/// given a launch's first row.
pub(super) fn in_pieces<A: Argument>(
    gpu: &Gpu,
    (kernel, [threads, vectors]): (Kernel, [u32; 2]),
    [rows, columns]: [u32; 2],
    visit: Visit<'_>,
    args: impl Fn(u64) -> A,
) -> Result<()> {
    if columns == 0 {
        return Ok(());
    }
    let lanes = lanes(gpu, columns.div_ceil(vectors), threads);
    let width = lanes * vectors * VECTOR_LEN;
    let layers = columns.div_ceil(width);
    let [most, _] = gpu.largest_grid(lanes * layers, rows.into());
    pieces(rows.into(), most).try_for_each(|(first, count)| {
        let geometry = alone(count, width, lanes);
        let work = Pieces { geometry, whole: columns / width, last_width: columns % width };
        let given = (args(first), work);
        visit(&Launch::new(kernel, [count, 1], lanes, EXCHANGE_LDS_BYTES, given).layered(layers))
    })
}

/// The same for whole rows, which have some columns. A row of the kernel is what its threads hold, however wide those are.
pub(super) fn in_rows<A: Argument>(
    gpu: &Gpu,
    (kernel, threads): (Kernel, u32),
    [rows, columns]: [u32; 2],
    visit: Visit<'_>,
    args: impl Fn(u64) -> A,
) -> Result<()> {
    let lanes = lanes(gpu, columns, threads);
    let [most, _] = gpu.largest_grid(lanes, rows.into());
    pieces(rows.into(), most).try_for_each(|(first, count)| {
        let work = Numbered { geometry: alone(count, lanes * VECTOR_LEN, lanes), numbers: [0; 3] };
        visit(&Launch::new(kernel, [count, 1], lanes, EXCHANGE_LDS_BYTES, (args(first), work)))
    })
}
