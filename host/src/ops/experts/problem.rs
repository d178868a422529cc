//! Checks a block of experts, and plans its two products on the memory between its steps.

use std::ptr;
use std::sync::Mutex;

use ferrotile_device::geometry::VECTOR_LEN;
use ferrotile_device::kernels::experts::gate::Formula;
use ferrotile_device::kernels::experts::gather::FEW;
use ferrotile_device::kernels::experts::{MAX_EXPERTS, MAX_PAIRS};

use super::{ExpertLayer, Experts, NAMES, cpu, launches};
use crate::cpu::span;
use crate::ops::checks::{check_float, check_indices, check_packed, check_shape};
use crate::ops::matrix::Matrix;
use crate::plan::{self, MAX_WIDTH, Operation, Progress};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{
    Activation, DataType, Device, Gemm, PackedGemm, Result, Tensor, TensorDesc, TensorMut,
};

/// What each part of the scratch memory starts at a multiple of. A GPU's products are planned as if it lay there.
pub(super) const ALIGNMENT: u64 = 256;

/// What the steps pass to each other, in a GPU's workspace or in the plan's own memory on the CPU.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    /// Where each expert's slots end, or each slot's link.
    pub(super) ends: Operand,
    /// Each pair's slot.
    pub(super) slots: Operand,
    /// Each slot's token, and in the end what its expert makes of that.
    pub(super) outer: Matrix,
    /// Its gate and `up`.
    pub(super) both: Matrix,
    pub(super) gated: Matrix,
    pub(super) bytes: u64,
}

impl Scratch {
    fn new(base: u64, dtype: DataType, [experts, pairs, width, inner]: [u32; 4]) -> Self {
        let mut bytes = 0;
        let mut take = |dtype, size: u64| {
            let offset = bytes;
            bytes += size.next_multiple_of(ALIGNMENT);
            Operand { dtype, base, offset, ..Operand::WORKSPACE }
        };
        let [ends, slots] =
            [experts.max(FEW), pairs].map(|len| take(DataType::S32, 4 * u64::from(len)));
        let [outer, both, gated] = [width, 2 * inner, inner].map(|columns| {
            let stride = 2 * u64::from(columns.next_multiple_of(VECTOR_LEN));
            Matrix { start: take(dtype, u64::from(pairs) * stride), stride, columns }
        });
        Self { ends, slots, outer, both, gated, bytes }
    }
}

/// A block whose shapes and types agree.
pub(super) struct Problem {
    pub(super) tokens: u32,
    pub(super) experts: u32,
    pub(super) x: Matrix,
    pub(super) indices: Operand,
    pub(super) weights: Matrix,
    pub(super) y: Matrix,
    pub(super) interleaved: bool,
    pub(super) formula: Formula,
    pub(super) scratch: Scratch,
    /// Their operands have a product's names, and the scratch memory is just another tensor to them.
    pub(super) products: [Box<dyn plan::Problem>; 2],
    pub(super) on_cpu: Mutex<cpu::State>,
}

impl Problem {
    pub(super) fn new(block: &Experts<'_>, device: &Device) -> Result<Self> {
        let Experts { x, indices, weights, layers, y, .. } = block;
        let matrix = |name, tensor, model| Matrix::like(name, tensor, model, device);
        let (dtype, dims) = (x.desc().dtype(), x.desc().dims());
        require!(
            matches!(dtype, DataType::F16 | DataType::Bf16),
            "x is {dtype}, but must be f16 or bf16"
        );
        require!(y.desc().dtype() == dtype, "y is {}, but x is {dtype}", y.desc().dtype());
        let (x, y) = (matrix("x", x, ("x", x))?, matrix("y", y, ("x", x))?);
        check_indices("indices", indices.desc().dtype())?;
        check_packed("indices", indices.desc())?;
        let weights = matrix("weights", weights, ("indices", indices))?;
        let (found, pairs) = (weights.start.dtype, indices.desc().elements());
        require!(
            found == DataType::F32 || found == dtype,
            "weights is {found}, but must be f32 or have x's type, {dtype}"
        );
        check_shape("indices", indices.desc(), &[dims[0], weights.columns as usize])?;
        require!(
            pairs <= MAX_PAIRS as usize,
            "the tokens make {pairs} choices, and the limit is {MAX_PAIRS}"
        );
        let [experts, inner] = sizes(layers, dtype, dims[1])?;
        let formula = formula(block)?;

        let sizes = [experts, pairs as u32, x.columns, inner];
        let (memory, base) = match device.is_cpu() {
            true => span::scratch(Scratch::new(0, dtype, sizes).bytes, "the experts' rows")?,
            false => (Vec::new(), 0),
        };
        let scratch @ Scratch { ends, outer, both, gated, .. } = Scratch::new(base, dtype, sizes);
        let product = |at: usize, sides| product(&layers[at], sides, ends, pairs, device);
        Ok(Self {
            tokens: dims[0] as u32,
            experts,
            x,
            indices: indices.operand("indices", device)?,
            weights,
            y,
            interleaved: block.interleaved,
            formula,
            scratch,
            products: [product(0, [outer, both])?, product(1, [gated, outer])?],
            on_cpu: Mutex::new(cpu::State::new(memory)),
        })
    }

    pub(super) fn pairs(&self) -> u32 {
        self.tokens * self.weights.columns
    }
}

/// E and I, of `layers` that suit tokens of this type and `width`.
fn sizes(layers: &[ExpertLayer<'_>; 2], dtype: DataType, width: usize) -> Result<[u32; 2]> {
    let [gate_up, down] = [0, 1].map(|at| {
        let (ExpertLayer { matrices, packing, .. }, name) = (&layers[at], NAMES[at][0]);
        let (found, dims) = (matrices.desc().dtype(), matrices.desc().dims());
        let shape = match *packing {
            Some(packing) => {
                require!(
                    found == DataType::U8 && dims.len() == 2 && dims[1] == packing.bytes(),
                    "{name} is {found} of shape {dims:?}, but its packing needs u8 of shape [E, {}]",
                    packing.bytes()
                );
                vec![dims[0], packing.n as usize, packing.k as usize]
            }
            None => {
                require!(found == dtype, "{name} is {found}, but x is {dtype}");
                dims.to_vec()
            }
        };
        Ok(shape)
    });
    let (gate_up, down) = (gate_up?, down?);
    require!(
        matches!(gate_up[..], [_, both, inputs] if both % 2 == 0 && inputs == width),
        "gate_up has shape {gate_up:?}, but must have shape [E, 2 I, {width}]"
    );
    let (experts, inner) = (gate_up[0], gate_up[1] / 2);
    require!(
        down == [experts, width, inner],
        "down has shape {down:?}, but must have shape {:?}",
        [experts, width, inner]
    );
    require!(
        (1..=MAX_EXPERTS as usize).contains(&experts),
        "there are {experts} experts, but must be from 1 to {MAX_EXPERTS}"
    );
    require!(inner <= MAX_WIDTH, "I is {inner}, and the limit is {MAX_WIDTH}");
    for ((layer, [.., name]), outputs) in layers.iter().zip(NAMES).zip([2 * inner, width]) {
        if let Some(bias) = layer.bias.as_ref().map(Tensor::desc) {
            check_float(name, bias.dtype())?;
            check_shape(name, bias, &[experts, outputs])?;
            check_packed(name, bias)?;
        }
    }
    Ok([experts as u32, inner as u32])
}

fn formula(&Experts { activation, limit, alpha, .. }: &Experts<'_>) -> Result<Formula> {
    require!(limit > 0.0, "limit is {limit}, but must be positive");
    if let Some(alpha) = alpha {
        require!(
            alpha > 0.0 && alpha.is_finite(),
            "alpha is {alpha}, but must be positive and finite"
        );
        require!(activation == Activation::Silu, "alpha goes with SiLU, not with {activation:?}");
    }
    // Adding -0 changes nothing.
    let (alpha, offset) = alpha.map_or((1.0, -0.0), |alpha| (alpha, 1.0));
    Ok(Formula { activation: activation as u32, alpha, limit, offset })
}

/// The grouped product of so many `rows` of `a` and a `layer`, into `c`.
fn product(
    layer: &ExpertLayer<'_>,
    [a, c]: [Matrix; 2],
    ends: Operand,
    rows: usize,
    device: &Device,
) -> Result<Box<dyn plan::Problem>> {
    let ExpertLayer { matrices, packing, order, bias } = layer.clone();
    let shift = if device.is_cpu() { 0 } else { ALIGNMENT };
    let data = |part: Operand| ptr::with_exposed_provenance_mut((part.address() + shift) as usize);
    let desc = |Matrix { start, stride, columns }| {
        TensorDesc::strided(start.dtype, &[rows, columns as usize], &[stride as usize / 2, 1])
    };
    let groups = TensorDesc::packed(DataType::S32, &matrices.desc().dims()[..1])?;
    // SAFETY: these parts of the scratch memory are apart, and it is there whenever the product runs.
    let (a, c, ends) = unsafe {
        (
            Tensor::from_raw(device, data(a.start), desc(a)?)?,
            TensorMut::from_raw(device, data(c.start), desc(c)?)?,
            Tensor::from_raw(device, data(ends), groups)?,
        )
    };
    let Some(packing) = packing else {
        let gemm = Gemm::new(a, matrices, c).group_ends(ends);
        return bias.into_iter().fold(gemm, Gemm::bias).validate(device);
    };
    let gemm = PackedGemm::new(a, matrices, packing, c).group_ends(ends);
    let gemm = order.into_iter().fold(gemm, PackedGemm::order);
    bias.into_iter().fold(gemm, PackedGemm::bias).validate(device)
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        launches::launches(self, gpu, visit)
    }

    fn workspace_bytes(&self) -> usize {
        let [first, second] = self.products.each_ref().map(|product| product.workspace_bytes());
        self.scratch.bytes as usize + first.max(second)
    }

    unsafe fn run_on_cpu(&self, step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { cpu::run(self, step) }
    }
}
