//! Turns a call into launches.

use arrayvec::ArrayVec;
use ferrotile_device::abi::{Counted, Lines, Listed, Matrices, Numbered, Place, Tiled};
use ferrotile_device::entry::{Argument as _, Writer};
use ferrotile_device::geometry;
use ferrotile_device::parameter::{self, Class, FORMS, Form, MAX_PARAMETERS, Type, WORKGROUP};

use super::tensors::{Leader, choose, has_rows};
use super::{Argument, Call, Function};
use crate::plan::{self, Each, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{Device, Error, Result};

/// Bytes in each parameter's tensor, and last of all, rows or matrices.
type Offsets = [u64; MAX_PARAMETERS + 1];

/// An argument, as plain data.
#[derive(Clone, Copy, Default)]
struct Given {
    tensor: Option<Operand>,
    /// A number, or the tensor's elements.
    word: u64,
    /// Its last two dimensions, and the bytes between its rows.
    size: [u32; 2],
    stride: u64,
}

/// A call whose tensors suit its kernel.
pub(super) struct Problem {
    function: &'static Function,
    instance: usize,
    types: ArrayVec<Type, MAX_PARAMETERS>,
    arguments: ArrayVec<Given, MAX_PARAMETERS>,
    width: u32,
    /// As the leader has them.
    tiles: Option<(usize, u32)>,
    rows: Rows<Offsets>,
}

impl Problem {
    pub(super) fn new(call: &Call<'_>, device: &Device) -> Result<Self> {
        if device.is_cpu() {
            return Err(needs_gpu(call.function));
        }
        let instance = choose(call)?;
        let types: ArrayVec<_, _> =
            call.parameters(instance).map(|(_, declared, _)| declared).collect();
        let leader = Leader::of(call, instance, &types)?;
        let arguments =
            call.parameters(instance).map(|(name, declared, argument)| match argument {
                Argument::Missing => Ok(Given::default()),
                &Argument::Word(word) => Ok(Given { word, ..Given::default() }),
                Argument::Tensor(tensor) => {
                    let (operand, dims) = (tensor.operand(name, device)?, tensor.desc().dims());
                    leader.check(name, declared, tensor)?;
                    let size = [2, 1]
                        .map(|back| dims.len().checked_sub(back).map_or(1, |at| dims[at] as u32));
                    let stride = if size[0] > 1 { tensor.byte_stride(dims.len() - 2) } else { 0 };
                    Ok(Given {
                        tensor: Some(operand),
                        word: tensor.desc().elements() as u64,
                        size,
                        stride,
                    })
                }
            });
        let arguments = arguments.collect::<Result<_>>()?;
        let rows = Rows::new(leader.leading, |dim, rows| {
            let mut step = [0; _];
            for (bytes, (_, declared, argument)) in step.iter_mut().zip(call.parameters(instance)) {
                let tensor = argument.tensor().filter(|_| has_rows(declared.class));
                *bytes = tensor.map_or(0, |tensor| tensor.byte_stride(dim));
            }
            step[MAX_PARAMETERS] = rows;
            step
        });
        let (function, width, tiles) = (call.function, leader.width as u32, leader.tiles);
        Ok(Self { function, instance, types, arguments, width, tiles, rows })
    }

    /// Whether every row is whole vectors, each aligned to its size or to 16 bytes.
    fn is_whole_vectors(&self, vector_len: u32) -> bool {
        let is_aligned = |at: usize| {
            let Given { tensor, stride, .. } = self.arguments[at];
            let steps =
                if has_rows(self.types[at].class) { self.rows.step_bits()[at] } else { stride };
            tensor.is_none_or(|operand| operand.has_vectors(vector_len, steps))
        };
        let mut with_columns =
            (0..self.types.len()).filter(|&at| self.types[at].class.has_columns());
        self.width.is_multiple_of(vector_len) && with_columns.all(is_aligned)
    }

    /// Writes the arguments for a launch from `first` on, with these `steps` along its grid.
    fn write(&self, first: Offsets, steps: [Offsets; 2], to: &mut Writer<'_>) {
        for (at, &Given { tensor, word, size, stride }) in self.arguments.iter().enumerate() {
            let (start, steps) =
                (tensor.map(|tensor| tensor.advanced(first[at])), steps.map(|step| step[at]));
            let (place, lines) = (Place { start, steps }, Lines { start, stride, size });
            match self.types[at].class {
                Class::Rows
                | Class::RowsMut
                | Class::PerRow
                | Class::PerRowMut
                | Class::PerGroupMut => place.write(to),
                Class::Columns => start.write(to),
                Class::Spans | Class::SpansMut => Counted { place, len: size[1] }.write(to),
                Class::Table => Listed { start, len: word as u32 }.write(to),
                Class::RowTable | Class::RowTableMut => lines.write(to),
                Class::Tile | Class::TileMut | Class::Tiles => {
                    Matrices { first: lines, steps }.write(to)
                }
                Class::Shared => {}
                Class::F32 => f32::from_bits(word as u32).write(to),
                Class::I32 | Class::U32 | Class::Bool => (word as u32).write(to),
                Class::I64 | Class::U64 => word.write(to),
            }
        }
    }

    fn launch_rows(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let (vector_len, width) = (parameter::vector_len(&self.types), self.width);
        // With whole waves for each row, a kernel may branch on its row's values.
        let lanes = geometry::lanes(gpu.target, vector_len, width)
            .clamp(gpu.target.spec().wave_size, WORKGROUP);
        let is_whole = self.is_whole_vectors(vector_len);
        let suits = |form: &Form| {
            (form.ragged || is_whole)
                && (form.streams || width <= lanes * form.vectors * vector_len)
        };
        let form = FORMS.iter().position(suits).expect("the last form takes any row");
        let prefetched = self.types.iter().filter(|declared| declared.class == Class::Rows);
        let column_bytes = prefetched.map(|declared| declared.dtype.bits() / 8).sum();
        let together = (parameter::lds_bytes(&self.types) > 0).then_some(1);
        let reach = |step: Offsets| step[..MAX_PARAMETERS].iter().copied().fold(0, u64::max);
        let kernel = self.function.module.kernel(self.function.instances[self.instance].0 + form);
        self.rows.cover(gpu, Each { width, lanes, column_bytes, together }, reach, |batch| {
            visit(&Launch::written(
                kernel,
                batch.grid,
                batch.threads,
                FORMS[form].lds_bytes(&self.types),
                |to| {
                    self.write(batch.start, batch.steps, to);
                    Numbered {
                        geometry: batch.geometry,
                        numbers: numbers(batch.start, batch.steps),
                    }
                    .write(to);
                },
            ))
        })
    }

    /// For matrices of so many `rows`, in tiles of that `width`.
    fn launch_tiles(&self, gpu: &Gpu, rows: u32, width: u32, visit: Visit<'_>) -> Result<()> {
        let (entry, described) = &self.function.instances[self.instance];
        let (kernel, threads) =
            (self.function.module.kernel(*entry), described.threads(gpu.target));
        let tiles =
            u64::from(rows.div_ceil(described.tile_rows)) * u64::from(self.width.div_ceil(width));
        let [most, _] = gpu.largest_grid(threads, u32::MAX.into());
        require!(tiles <= most, "a matrix has {tiles} tiles, and this GPU's limit is {most}");
        if tiles == 0 {
            return Ok(());
        }
        self.rows.cover_tiles(gpu, tiles as u32, threads, |first, [y, z], steps| {
            let launch = Launch::written(
                kernel,
                [tiles as u32, y],
                threads,
                parameter::lds_bytes(&self.types),
                |to| {
                    self.write(first, steps, to);
                    Tiled { size: [rows, self.width], width, numbers: numbers(first, steps) }
                        .write(to);
                },
            );
            visit(&launch.layered(z))
        })
    }
}

/// The number of a launch's first row or matrix, and its steps along the grid.
fn numbers(first: Offsets, [step, next]: [Offsets; 2]) -> [u64; 3] {
    [first, step, next].map(|offsets| offsets[MAX_PARAMETERS])
}

fn needs_gpu(function: &Function) -> Error {
    Error::InvalidArgument(format!(
        "{} is a GPU kernel, and this device is the CPU: open a GPU, or `emulator`",
        function.name()
    ))
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        match self.tiles {
            Some((rows, width)) => self.launch_tiles(gpu, rows as u32, width, visit),
            None => self.launch_rows(gpu, visit),
        }
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<plan::Progress> {
        Err(needs_gpu(self.function))
    }
}
