//! Checks a product with packed weights, and reduces it to plain data that every device can run.

use ferrotile_device::matrix::Floats;

use super::PackedGemm;
use crate::ops::checks::{check_ends, check_float, check_like_product, check_packed, check_shape};
use crate::plan::{self, Progress};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::{Operand, bytes};
use crate::types::error::require;
use crate::{DataType, Device, Packing, Result, Tensor};

/// The most rows of `a`.
const MAX_ROWS: usize = i32::MAX as usize;

/// A product whose shapes and types agree. Strides count bytes.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    pub(super) m: u32,
    pub(super) packing: Packing,
    /// 1 if there are no `ends`.
    pub(super) groups: u32,
    pub(super) a: Operand,
    /// Along M, then along K.
    pub(super) a_strides: [u64; 2],
    pub(super) weights: Operand,
    pub(super) order: Option<Operand>,
    pub(super) bias: Option<Operand>,
    pub(super) ends: Option<Operand>,
    pub(super) c: Floats,
    pub(super) residual: Floats,
    /// See [`with_tile`](super::with_tile).
    pub(super) tile: Option<(u32, bool)>,
    /// Unless it runs on the CPU.
    gpu: Option<Gpu>,
}

impl Problem {
    pub(super) fn new(gemm: &PackedGemm<'_>, device: &Device) -> Result<Self> {
        let (a, packing) = (gemm.a.desc(), gemm.packing);
        let [n, k] = [packing.n, packing.k].map(|len| len as usize);
        require!(
            matches!(a.dtype(), DataType::F16 | DataType::Bf16),
            "a is {}, but must be f16 or bf16",
            a.dtype()
        );
        require!(
            matches!(*a.dims(), [_, depth] if depth == k),
            "a has shape {:?}, but the weights are {n} x {k}, so it must have shape [M, {k}]",
            a.dims()
        );
        let m = a.dims()[0];
        require!(m <= MAX_ROWS, "M is {m}, and the limit is {MAX_ROWS}");
        let group = gemm.ends.as_ref().map(|ends| ends.desc().elements());
        let floats = |name, tensor: Option<&Tensor<'_>>| {
            let Some(tensor) = tensor else {
                return Ok(Floats { start: None, stride: 0, dtype: 0 });
            };
            let (desc, start) = (tensor.desc(), tensor.operand(name, device)?);
            check_like_product(name, desc, [m, n])?;
            let stride = if m > 1 { bytes(desc.strides()[0] as u64, desc.dtype()) } else { 0 };
            Ok(Floats { start: Some(start), stride, dtype: desc.dtype() as u32 })
        };
        let ends = gemm.ends.as_ref().map(|ends| {
            check_ends(ends.desc(), ends.desc().elements(), [m, n])?;
            ends.operand("ends", device)
        });
        let stride = |axis: usize, unused| {
            if a.dims()[axis] > 1 { 2 * a.strides()[axis] as u64 } else { unused }
        };
        Ok(Self {
            m: m as u32,
            packing,
            groups: group.unwrap_or(1) as u32,
            a: gemm.a.operand("a", device)?,
            a_strides: [stride(0, 0), stride(1, 2)],
            weights: packed(&gemm.weights, packing, group.as_slice(), device)?,
            order: list("order", gemm.order.as_ref(), &[k], Some(DataType::S32), device)?,
            bias: list(
                "bias",
                gemm.bias.as_ref(),
                &[group.as_slice(), &[n]].concat(),
                None,
                device,
            )?,
            ends: ends.transpose()?,
            c: floats("c", Some(&gemm.c))?,
            residual: floats("residual", gemm.residual.as_ref())?,
            tile: gemm.tile,
            gpu: device.backend().gpu(),
        })
    }
}

/// A packed tensor of these `dims`, if it is given. Without a `dtype`, it has any float type.
pub(super) fn list(
    name: &'static str,
    tensor: Option<&Tensor<'_>>,
    dims: &[usize],
    dtype: Option<DataType>,
    device: &Device,
) -> Result<Option<Operand>> {
    let Some(tensor) = tensor else { return Ok(None) };
    let found = tensor.desc().dtype();
    match dtype {
        Some(dtype) => require!(found == dtype, "{name} is {found}, but must be {dtype}"),
        None => check_float(name, found)?,
    }
    check_shape(name, tensor.desc(), dims)?;
    check_packed(name, tensor.desc())?;
    tensor.operand(name, device).map(Some)
}

/// The `weights`, whose first dimensions are `group`.
pub(super) fn packed(
    weights: &Tensor<'_>,
    packing: Packing,
    group: &[usize],
    device: &Device,
) -> Result<Operand> {
    list(
        "weights",
        Some(weights),
        &[group, &[packing.bytes()]].concat(),
        Some(DataType::U8),
        device,
    )?;
    let operand = weights.operand("weights", device)?;
    require!(
        weights.desc().elements() == 0 || operand.address().is_multiple_of(16),
        "the weights must start at a multiple of 16 bytes"
    );
    Ok(operand)
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        super::launches::launches(self, gpu, visit)
    }

    fn workspace_bytes(&self) -> usize {
        self.gpu.map_or(0, |gpu| super::launches::workspace_bytes(self, &gpu) as usize)
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        Ok(unsafe { super::cpu::run(self, step) })
    }
}
