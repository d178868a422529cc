//! Checks a call against its kernel's parameters, and turns it into launches.

use arrayvec::ArrayVec;
use ferrotile_device::abi::{self, Class, FORMS, MAX_PARAMETERS, Type, WORKGROUP};
use ferrotile_device::geometry::{self, Geometry};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::{Argument, Call, Function};
use crate::plan::{self, Batch, Each, MAX_WIDTH, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Arg, Launch, Visit};
use crate::runtime::tensor::{Operand, USE_PACKED};
use crate::types::error::require;
use crate::{Device, Error, Result, Tensor};

/// Bytes in each parameter's tensor, and last of all, rows.
type Offsets = [u64; MAX_PARAMETERS + 1];

/// A call whose tensors suit its kernel.
pub(super) struct Problem {
    function: &'static Function,
    types: ArrayVec<Type, MAX_PARAMETERS>,
    /// Each parameter's tensor if it has one, and a table's length or a scalar.
    arguments: ArrayVec<(Option<Operand>, u32), MAX_PARAMETERS>,
    width: u32,
    rows: Rows<Offsets>,
}

/// Whether a parameter's tensor has the kernel's leading dimensions.
fn has_rows(class: Class) -> bool {
    class.is_written() || matches!(class, Class::Rows | Class::PerRow)
}

impl Problem {
    pub(super) fn new(call: &Call<'_>, device: &Device) -> Result<Self> {
        if device.is_cpu() {
            return Err(needs_gpu(call.function));
        }
        let types: ArrayVec<_, _> = call.parameters().map(|(_, declared, _)| declared).collect();
        let leader = abi::leader(&types).and_then(|at| call.parameters().nth(at));
        let (leader, dims) = (leader
            .and_then(|(name, _, given)| Some((name, given.tensor()?.desc().dims()))))
        .expect("`#[kernel]` requires rows");
        let (&width, leading) = dims.split_last().unwrap_or((&0, &[]));
        require!(
            (1..=MAX_WIDTH).contains(&width),
            "{leader} has shape {dims:?}, but its last dimension must have from 1 to {MAX_WIDTH} elements"
        );
        let arguments = call.parameters().map(|(name, declared, argument)| match argument {
            Argument::Word(word) => Ok((None, *word)),
            Argument::Tensor(tensor) => {
                let operand = tensor.operand(name, device)?;
                check(name, declared, tensor, (leader, leading, width))?;
                Ok((Some(operand), tensor.desc().elements() as u32))
            }
        });
        let arguments = arguments.collect::<Result<_>>()?;
        let rows = Rows::new(leading, |dim, rows| {
            let mut step = [0; _];
            for (bytes, (_, declared, argument)) in step.iter_mut().zip(call.parameters()) {
                let tensor = argument.tensor().filter(|_| has_rows(declared.class));
                *bytes = tensor.map_or(0, |tensor| tensor.byte_stride(dim));
            }
            step[MAX_PARAMETERS] = rows;
            step
        });
        Ok(Self { function: call.function, types, arguments, width: width as u32, rows })
    }

    /// Whether every row is whole vectors, each aligned to its size or to 16 bytes.
    fn is_whole_vectors(&self, vector_len: u32) -> bool {
        let is_aligned = |at: usize| {
            let steps = self.rows.step_bits()[at];
            self.arguments[at].0.is_none_or(|operand| operand.has_vectors(vector_len, steps))
        };
        let mut with_columns =
            (0..self.types.len()).filter(|&at| self.types[at].class.has_columns());
        self.width.is_multiple_of(vector_len) && with_columns.all(is_aligned)
    }

    fn args(
        &self,
        Batch { geometry, start, steps, .. }: &Batch<Offsets>,
    ) -> impl Iterator<Item = Arg> {
        let Geometry { rows, width, lanes, workgroup_rows, prefetch_rows } = *geometry;
        let indices =
            [start, &steps[0], &steps[1]].map(|offsets| Arg::U64(offsets[MAX_PARAMETERS]));
        let parameters = self.arguments.iter().enumerate().flat_map(|(at, &(operand, word))| {
            let address =
                operand.map_or(Arg::U64(0), |operand| Arg::Tensor(operand.advanced(start[at])));
            let first = if has_rows(self.types[at].class) { steps[0][at] } else { word.into() };
            [address, Arg::U64(first), Arg::U64(steps[1][at])]
        });
        let geometry = [rows, width, lanes, workgroup_rows, prefetch_rows].map(Arg::U32);
        indices.into_iter().chain(geometry).chain(parameters)
    }
}

fn needs_gpu(Function { name, .. }: &Function) -> Error {
    Error::InvalidArgument(format!(
        "{name} is a GPU kernel, and this device is the CPU: open a GPU, or `emulator`"
    ))
}

/// Checks a tensor against its parameter, and against the rows that the `leader` has.
fn check(
    name: &str,
    Type { class, dtype, size }: Type,
    tensor: &Tensor<'_>,
    (leader, leading, width): (&str, &[usize], usize),
) -> Result<()> {
    let desc = tensor.desc();
    require!(desc.dtype() == dtype, "{name} is {}, but the kernel takes {dtype}", desc.dtype());
    let (outer, last) = match class {
        Class::Table => (desc.dims(), None),
        Class::Columns => (&[][..], Some(width)),
        Class::PerRow | Class::PerRowMut => {
            (leading, (desc.dims().len() > leading.len()).then_some(1))
        }
        Class::PerGroupMut => (leading, Some(width.div_ceil(size as usize))),
        _ => (leading, Some(width)),
    };
    require!(
        desc.dims().strip_prefix(outer) == Some(last.as_slice()),
        "{name} has shape {:?}, but must have shape {:?}, since {leader} has shape {:?}",
        desc.dims(),
        [outer, last.as_slice()].concat(),
        [leading, &[width]].concat()
    );
    let (from, what) = if has_rows(class) { (leading.len(), "its rows") } else { (0, "it") };
    require!(
        desc.is_packed_from(from),
        "{name} has strides {:?}, but {what} must be contiguous: {USE_PACKED}",
        desc.strides()
    );
    tensor.check_rows_of_bytes(name)?;
    let bytes = tensor.bytes().end - tensor.bytes().start;
    require!(
        class != Class::Table || bytes <= MAX_WINDOW_OFFSET,
        "{name} has {bytes} bytes, and the limit for a table is {MAX_WINDOW_OFFSET}"
    );
    Ok(())
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let (vector_len, width) = (abi::vector_len(&self.types), self.width);
        // With whole waves for each row, a kernel may branch on its row's values.
        let lanes = geometry::lanes(gpu.target, vector_len, width)
            .clamp(gpu.target.spec().wave_size, WORKGROUP);
        let is_whole = self.is_whole_vectors(vector_len);
        let suits = |form: &abi::Form| {
            (form.ragged || is_whole)
                && (form.streams || width <= lanes * form.vectors * vector_len)
        };
        let form = FORMS.iter().position(suits).expect("the last form takes any row");
        let prefetched = self.types.iter().filter(|declared| declared.class == Class::Rows);
        let column_bytes = prefetched.map(|declared| declared.dtype.bits() / 8).sum();
        let together = (abi::shared_bytes(&self.types) > 0).then_some(1);
        let each = Each { width, lanes, column_bytes, together };
        let reach = |step: Offsets| step[..MAX_PARAMETERS].iter().copied().fold(0, u64::max);
        self.rows.cover(gpu, each, reach, |batch| {
            let kernel = self.function.module.kernel(self.function.first_entry + form);
            let lds_bytes = FORMS[form].lds_bytes(&self.types);
            visit(&Launch::new(kernel, batch.grid, batch.threads, lds_bytes, self.args(&batch)))
        })
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<plan::Progress> {
        Err(needs_gpu(self.function))
    }
}
