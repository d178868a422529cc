//! Checks a rotation, and reduces it to plain data that every device can run.

use ferrotile_device::geometry::VECTOR_LEN;
use ferrotile_device::target::MAX_WORKGROUP;

use super::caching::{Caching, step};
use super::{HEADS, Options, Rope, TABLES, WEIGHTS};
use crate::plan::{self, Progress, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Result, Tensor};

const MAX_WIDTH: u32 = MAX_WORKGROUP / 2 * VECTOR_LEN;

/// Bytes in q, q_out, k and k_out. Then a token's place: its position, or the words before that. Then
/// bytes in v and in the slots.
pub(super) type Offsets = [u64; 7];

/// A rotation whose shapes, types and options agree. An output overlaps nothing but its own input.
pub(super) struct Problem {
    pub(super) dtype: DataType,
    pub(super) tokens: Rows<Offsets>,
    /// q, q_out, k and k_out, and the bytes between their heads.
    pub(super) heads: [Option<Operand>; 4],
    pub(super) head_steps: [u64; 4],
    /// The heads of q and of k, and their weights.
    pub(super) counts: [u32; 2],
    pub(super) weights: [Option<Operand>; 2],
    pub(super) width: u32,
    pub(super) pairs: u32,
    /// cos and sin, and the bytes between their rows.
    pub(super) tables: [Operand; 2],
    pub(super) table_steps: [u64; 2],
    pub(super) table_rows: u32,
    pub(super) positions: Option<Operand>,
    pub(super) caching: Option<Caching>,
    pub(super) options: Options,
}

impl Problem {
    pub(super) fn new(rope: &Rope<'_>, device: &Device) -> Result<Self> {
        let Options { eps, weight_offset, .. } = rope.options;
        require!(
            eps.is_finite() && eps >= 0.0,
            "eps must be finite and not negative, but is {eps}"
        );
        require!(
            weight_offset.is_finite(),
            "the weight offset must be finite, but is {weight_offset}"
        );
        let q = rope.heads[0].as_ref().expect("a rotation has q").desc();
        let (dtype, dims) = (q.dtype(), q.dims());
        require!(
            matches!(dtype, DataType::F16 | DataType::Bf16 | DataType::F32),
            "q is {dtype}, but must be f16, bf16 or f32"
        );
        require!(
            dims.len() >= 2 && (1..=MAX_WIDTH as usize).contains(&dims[dims.len() - 1]),
            "q has shape {dims:?}, but must be [..., heads, D], with D from 1 to {MAX_WIDTH}"
        );
        let (leading, width) = (&dims[..dims.len() - 2], dims[dims.len() - 1]);

        let (mut heads, mut head_steps, mut counts) = ([None; 4], [0; 4], [0; 2]);
        for (at, tensor) in rope.heads.iter().enumerate() {
            let (Some(tensor), Some(input)) = (tensor, &rope.heads[at & !1]) else { continue };
            let (name, found) = (HEADS[at], tensor.desc().dims());
            let operand = tensor.rows_like(name, (HEADS[at & !1], input), device)?;
            require!(operand.dtype == dtype, "{name} is {}, but q is {dtype}", operand.dtype);
            require!(
                matches!(found.strip_prefix(leading), Some(&[_, last]) if last == width),
                "{name} has shape {found:?}, but may differ from q's, {dims:?}, only in its heads"
            );
            let count = found[leading.len()];
            require!(count < 1 << 30, "{name} has {count} heads, and the limit is 2^30 - 1");
            (heads[at], counts[at / 2]) = (Some(operand), count as u32);
            head_steps[at] = step(tensor, leading.len());
        }

        let float = |operand: Operand| {
            let Operand { name, dtype: found, .. } = operand;
            require!(
                found == dtype || found == DataType::F32,
                "{name} is {found}, but must be f32 or have q's type, {dtype}"
            );
            Ok(operand)
        };
        let [cos, sin] = [0, 1].map(|at| {
            float(rope.tables[at].rows_like(TABLES[at], ("cos", &rope.tables[0]), device)?)
        });
        let (tables, shape) = ([cos?, sin?], rope.tables[0].desc().dims());
        require!(
            tables[0].dtype == tables[1].dtype,
            "cos is {}, but sin is {}",
            tables[0].dtype,
            tables[1].dtype
        );
        require!(
            shape.len() == 2
                && shape[0] <= i32::MAX as usize
                && (1..=width / 2).contains(&shape[1]),
            "cos has shape {shape:?}, but must be [positions, R / 2], with under 2^31 positions and R \
             from 2 to D, which is {width}"
        );

        let [q_weight, k_weight] = [0, 1].map(|at| {
            let Some(weight) = &rope.weights[at] else { return Ok(None) };
            let (name, found) = (WEIGHTS[at], weight.desc().dims());
            require!(found == [width], "{name} has shape {found:?}, but must have shape [{width}]");
            require!(heads[2 * at].is_some(), "{name} is given, but k is not");
            float(weight.rows_like(name, (name, weight), device)?).map(Some)
        });
        let place_steps = place_steps(rope, leading, shape[0])?;
        let caching = Caching::of(rope, device)?;
        let tokens = Rows::new(leading, |dim, _| {
            let own = |at: usize| rope.heads[at].as_ref().map_or(0, |tensor| step(tensor, dim));
            let cached = |at: usize| rope.caching.as_ref().map_or(0, |all| step(&all[at], dim));
            [own(0), own(1), own(2), own(3), place_steps[dim], cached(0), cached(3)]
        });
        Ok(Self {
            dtype,
            tokens,
            heads,
            head_steps,
            counts,
            weights: [q_weight?, k_weight?],
            width: width as u32,
            pairs: shape[1] as u32,
            tables,
            table_steps: rope.tables.each_ref().map(|table| table.byte_stride(0)),
            table_rows: shape[0] as u32,
            positions: rope
                .positions
                .as_ref()
                .map(|it| it.operand("positions", device))
                .transpose()?,
            caching,
            options: rope.options,
        })
    }
}

/// How a token's place moves along each of the `leading` dimensions.
fn place_steps(rope: &Rope<'_>, leading: &[usize], table_rows: usize) -> Result<Vec<u64>> {
    let mut steps = vec![0; leading.len()];
    let Some(desc) = rope.positions.as_ref().map(Tensor::desc) else {
        let tokens = leading.last().copied().unwrap_or(1);
        require!(
            tokens <= table_rows,
            "q has {tokens} tokens in the dimension before its heads, but cos has {table_rows} positions"
        );
        steps.iter_mut().rev().take(1).for_each(|step| *step = 1);
        return Ok(steps);
    };
    require!(desc.dtype() == DataType::S32, "positions is {}, but must be s32", desc.dtype());
    let mut dims = desc.dims();
    if rope.options.has_wide_positions {
        require!(
            dims.last() == Some(&2) && desc.is_packed_from(dims.len() - 1),
            "positions has shape {dims:?}, but 64-bit ones need a last dimension of 2, with stride 1"
        );
        dims = &dims[..dims.len() - 1];
    }
    let mut lengths = dims.iter().rev().zip(leading.iter().rev());
    require!(
        dims.len() <= leading.len() && lengths.all(|(&len, &wanted)| len == 1 || len == wanted),
        "positions has shape {dims:?}, which does not broadcast to the tokens', {leading:?}"
    );
    for (step, (&len, &stride)) in steps.iter_mut().rev().zip(dims.iter().zip(desc.strides()).rev())
    {
        *step = if len > 1 { stride as u64 } else { 0 };
    }
    Ok(steps)
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        super::launches::launches(self, gpu, visit)
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { super::cpu::rotate(self) };
        Ok(Progress::Done)
    }
}
