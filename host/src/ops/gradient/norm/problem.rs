//! Checks a norm's backward pass, and reduces it to plain data that every device can run.

use ferrotile_device::target::{MAX_WINDOW_OFFSET, MAX_WORKGROUP};

use super::{NAMES, NormBackward, Options, cpu, is_written, launches};
use crate::ops::norm::Check;
use crate::ops::staging::{Bind, Pass, Staging};
use crate::plan::Progress;
use crate::plan::{self, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::{Operand, bytes};
use crate::types::error::require;
use crate::{DataType, Device, Result, TensorDesc};

/// Any workgroup's rows are within a window if they are no further apart than this.
const MAX_STRIDE: u64 = MAX_WINDOW_OFFSET / (MAX_WORKGROUP as u64 / 4);

/// On no target does a wider row share its workgroup.
const SHARED_WIDTH: usize = 2048;

/// Its matrices have contiguous rows with one stride, and the outputs overlap nothing.
pub(super) struct Problem {
    pub(super) rows: u64,
    pub(super) width: u32,
    pub(super) dtype: DataType,
    /// The type of the residual and of the stored sum.
    pub(super) sum_type: DataType,
    /// x, residual, dy, dsum, dx and dresidual, and the bytes between their rows.
    pub(super) matrices: [Option<Operand>; 6],
    pub(super) strides: [u64; 6],
    pub(super) x_bias: Option<Operand>,
    pub(super) weight: Option<Operand>,
    /// dweight, dbias and dx_bias.
    pub(super) sums: [Option<Operand>; 3],
    /// The mean and inv_std.
    pub(super) given: [Option<Operand>; 2],
    pub(super) options: Options,
}

pub(super) fn validate(pass: &NormBackward<'_>, device: &Device) -> Result<Box<dyn plan::Problem>> {
    let (x, options) = (pass.tensors[0].as_ref().expect("it has x"), pass.options);
    let check = Check::new(x, options.axes, [options.eps, options.weight_offset], device)?;
    let dtype = x.desc().dtype();
    let type_of = |at: usize| pass.tensors[at].as_ref().map(|tensor| tensor.desc().dtype());
    let sum_type = type_of(1).or(type_of(3)).unwrap_or(dtype);
    require!(
        sum_type == dtype || sum_type == DataType::F32,
        "the residual or dsum is {sum_type}, but must be f32 or have x's type, {dtype}"
    );
    require!(type_of(1).is_some() || type_of(5).is_none(), "dresidual is given, but no residual");
    require!(type_of(6).is_some() || type_of(10).is_none(), "dx_bias is given, but no x_bias");

    let stride = |desc: &TensorDesc| {
        let rows =
            Rows::new(check.leading, |dim, _| [bytes(desc.strides()[dim] as u64, desc.dtype())]);
        let stride = rows.0.first().map_or(0, |axis| axis.step[0]);
        let is_near = stride <= MAX_STRIDE || check.width > SHARED_WIDTH;
        (rows.0.len() <= 1 && is_near && desc.is_packed_from(check.leading.len())).then_some(stride)
    };
    let (mut staging, mut operands, mut strides) =
        (Staging::default(), [None; NAMES.len()], [0; 6]);
    for (at, tensor) in pass.tensors.iter().enumerate() {
        let (name, Some(tensor)) = (NAMES[at], tensor) else { continue };
        let found = tensor.desc().dtype();
        operands[at] = Some(match at {
            0..6 => {
                let wanted = [dtype, sum_type][at % 2];
                require!(found == wanted, "{name} is {found}, but must be {wanted}");
                let suits = |desc: &TensorDesc| stride(desc).is_some();
                let (operand, desc) =
                    staging.place((name, tensor, is_written(at)), ("x", x), suits, device)?;
                strides[at] = stride(&desc).unwrap_or(0);
                operand
            }
            6..8 => check.column(name, tensor)?,
            8..11 => {
                require!(
                    matches!(found, DataType::F16 | DataType::Bf16 | DataType::F32),
                    "{name} is {found}, but must be f16, bf16 or f32"
                );
                check.any_column(name, tensor)?
            }
            _ => check.per_row(name, tensor, 1)?,
        });
    }
    let [matrices @ .., x_bias, weight, dweight, dbias, dx_bias, mean, inv_std] = operands;
    Check::given([mean.is_some(), inv_std.is_some()], options.rms)?;
    let problem = Problem {
        rows: check.leading.iter().map(|&len| len as u64).product(),
        width: check.width as u32,
        dtype,
        sum_type,
        matrices,
        strides,
        x_bias,
        weight,
        sums: [dweight, dbias, dx_bias],
        given: [mean, inv_std],
        options,
    };
    Ok(staging.around(problem, device))
}

impl Problem {
    /// What is added to the weight, which is 0 if it is absent. The two zeros give one result.
    pub(super) fn offset(&self) -> f32 {
        self.options.weight_offset + if self.weight.is_none() { 1.0 } else { 0.0 }
    }
}

impl Pass for Problem {
    fn scratch_bytes(&self, gpu: &Gpu) -> u64 {
        launches::Share::new(self, gpu.target).scratch_bytes(self)
    }

    fn launches(&self, gpu: &Gpu, scratch: Operand, visit: Visit<'_>) -> Result<()> {
        launches::Share::new(self, gpu.target).launches(self, gpu, scratch, visit)
    }

    unsafe fn run_on_cpu(&self, bind: Bind<'_>, _step: u64) -> Progress {
        // SAFETY: the caller's.
        unsafe { cpu::run(&Self { matrices: self.matrices.map(|it| it.map(bind)), ..*self }) };
        Progress::Done
    }
}
