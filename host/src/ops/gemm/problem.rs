//! Checks a matrix product, and reduces it to plain data that every device can run.

use ferrotile_device::kernels::gemm::{BLOCK, Summing};
use ferrotile_device::target::Target;

use super::{Gemm, shapes};
use crate::runtime::tensor::{Operand, Strided, bytes};
use crate::types::error::require;
use crate::{DataType, Device, GemmPipelineScheduler, Result, Tensor, TensorDesc};

/// A product whose shapes and types agree. `c` overlaps no other tensor.
///
/// Strides count bytes. One that is never stepped along has the value that suits every kernel: 0
/// between groups and rows, and an element's size along a row.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) m: u64,
    pub(crate) n: u64,
    pub(crate) k: u32,
    /// 1 if there are no `ends`.
    pub(crate) groups: u32,
    pub(crate) a: Operand,
    pub(crate) b: Operand,
    pub(crate) c: Operand,
    /// Along M, then along K.
    pub(crate) a_strides: [u64; 2],
    /// Along N, then along K, whichever way `b` was given.
    pub(crate) b_strides: [u64; 2],
    pub(crate) b_group_stride: u64,
    pub(crate) c_stride: u64,
    pub(crate) bias: Option<Strided>,
    pub(crate) a_scale: Option<Strided>,
    pub(crate) b_scale: Option<Strided>,
    pub(crate) a_blocks: Option<Strided>,
    pub(crate) b_blocks: Option<Strided>,
    pub(crate) residual: Option<Strided>,
    pub(crate) ends: Option<Operand>,
    pub(crate) fast_accum: bool,
    pub(crate) split_k: bool,
    /// What its launches need, once they are chosen.
    pub(crate) workspace_bytes: usize,
    pub(crate) scheduler: Option<GemmPipelineScheduler>,
    pub(crate) choice: Option<usize>,
}

impl Strided {
    /// One that has two or three dimensions, of which the last two may be `swapped`.
    fn matrices(operand: Operand, desc: &TensorDesc, swapped: bool) -> Self {
        let (size, missing) = (u64::from(operand.dtype.bits() / 8), 3 - desc.dims().len());
        let axes = if swapped { [0, 2, 1] } else { [0, 1, 2] };
        let strides = std::array::from_fn(|at| {
            let axis = usize::checked_sub(axes[at], missing)
                .filter(|&axis| desc.dims()[axis] > 1 && desc.elements() > 0);
            size * axis.map_or(u64::from(at == 2), |axis| desc.strides()[axis] as u64)
        });
        Self { operand, strides }
    }

    /// A packed one, with `len` elements for each group, or one element for all.
    fn vectors(operand: Operand, desc: &TensorDesc, len: usize) -> Self {
        let size = if desc.elements() == 1 { 0 } else { u64::from(operand.dtype.bits() / 8) };
        Self { operand, strides: [len as u64 * size, size, 0] }
    }
}

impl Problem {
    pub(crate) fn new(gemm: &Gemm<'_>, device: &Device) -> Result<Self> {
        let is_grouped = gemm.ends.is_some();
        let matrices = |name, tensor: &Tensor<'_>, has_groups, swapped| {
            let (desc, operand) = (tensor.desc(), tensor.operand(name, device)?);
            let (rank, rule) = if has_groups {
                (3, "three dimensions, since there are ends")
            } else {
                (2, "two dimensions")
            };
            require!(
                desc.dims().len() == rank,
                "{name} has shape {:?}, but must have {rule}",
                desc.dims()
            );
            Ok(Strided::matrices(operand, desc, swapped))
        };
        let a = matrices("a", &gemm.a, false, false)?;
        let b = matrices("b", &gemm.b, is_grouped, !gemm.transpose_b)?;
        let c = matrices("c", &gemm.c, false, false)?;
        let (group, sides) = gemm.b.desc().dims().split_at(is_grouped.into());
        let [n, depth] = if gemm.transpose_b { [sides[0], sides[1]] } else { [sides[1], sides[0]] };
        let ([m, k], input) = ([0, 1].map(|axis| gemm.a.desc().dims()[axis]), a.operand.dtype);
        shapes::check_inputs(input, b.operand.dtype, device.backend().gpu().map(|gpu| gpu.target))?;
        shapes::check_depth(gemm, k, depth)?;
        shapes::check_like_product("c", gemm.c.desc(), [m, n])?;

        let of_groups = |dims: &[usize]| [group, dims].concat();
        let vectors = |name, tensor: &Tensor<'_>, len| {
            Ok(Strided::vectors(tensor.operand(name, device)?, tensor.desc(), len))
        };
        let [n_blocks, k_blocks] = [n, k].map(|len| len.div_ceil(BLOCK as usize));
        let a_scale = given(&gemm.a_scale, |scale| {
            shapes::check_scale("a", scale.desc(), &[vec![m], vec![m, 1]])?;
            vectors("a_scale", scale, 0)
        })?;
        let b_scale = given(&gemm.b_scale, |scale| {
            shapes::check_scale("b", scale.desc(), &[&[n][..], &[n, 1], &[1, n]].map(of_groups))?;
            vectors("b_scale", scale, n)
        })?;
        let bias = given(&gemm.bias, |bias| {
            shapes::check_float("bias", bias.desc().dtype())?;
            shapes::check_shape("bias", bias.desc(), &of_groups(&[n]))?;
            shapes::check_packed("bias", bias.desc())?;
            vectors("bias", bias, n)
        })?;
        let a_blocks = given(&gemm.a_block_scale, |scale| {
            shapes::check_blocks("a_block_scale", scale.desc(), input, &[m, k_blocks])?;
            matrices("a_block_scale", scale, false, false)
        })?;
        let b_blocks = given(&gemm.b_block_scale, |scale| {
            shapes::check_blocks(
                "b_block_scale",
                scale.desc(),
                input,
                &of_groups(&[n_blocks, k_blocks]),
            )?;
            matrices("b_block_scale", scale, is_grouped, false)
        })?;
        let residual = given(&gemm.residual, |residual| {
            let strided = matrices("residual", residual, false, false)?;
            shapes::check_like_product("residual", residual.desc(), [m, n]).map(|()| strided)
        })?;
        let ends = given(&gemm.ends, |ends| {
            let operand = ends.operand("ends", device)?;
            shapes::check_ends(ends.desc(), group[0], [m, n]).map(|()| operand)
        })?;
        Ok(Self {
            m: m as u64,
            n: n as u64,
            k: k as u32,
            groups: group.iter().product::<usize>() as u32,
            a: a.operand,
            b: b.operand,
            c: c.operand,
            a_strides: [a.strides[1], a.strides[2]],
            b_strides: [b.strides[1], b.strides[2]],
            b_group_stride: b.strides[0],
            c_stride: c.strides[1],
            bias,
            a_scale,
            b_scale,
            a_blocks,
            b_blocks,
            residual,
            ends,
            fast_accum: gemm.fast_accum,
            split_k: gemm.split_k,
            workspace_bytes: 0,
            scheduler: gemm.scheduler,
            choice: gemm.choice,
        })
    }

    /// One with fast accumulation and no other option, of operands that have been checked. Each has its strides.
    pub(crate) fn fast(
        [m, n, k]: [u32; 3],
        [(a, a_strides), (b, b_strides)]: [(Operand, [u64; 2]); 2],
        (c, c_stride): (Operand, u64),
    ) -> Self {
        let used = |rows: u32, [stride, step]: [u64; 2]| {
            [
                if rows > 1 && k > 0 { stride } else { 0 },
                if k > 1 { step } else { bytes(1, a.dtype) },
            ]
        };
        Self {
            m: m.into(),
            n: n.into(),
            k,
            groups: 1,
            a,
            b,
            c,
            a_strides: used(m, a_strides),
            b_strides: used(n, b_strides),
            b_group_stride: 0,
            c_stride,
            bias: None,
            a_scale: None,
            b_scale: None,
            a_blocks: None,
            b_blocks: None,
            residual: None,
            ends: None,
            fast_accum: true,
            split_k: false,
            workspace_bytes: 0,
            scheduler: None,
            choice: None,
        }
    }

    /// Whether the residual of a [fast](Self::fast) product of this `input` may be `c` itself. It may not where a second
    /// launch mends results, and so reads it again.
    pub(crate) fn adds_in_place(input: DataType, target: Option<Target>) -> bool {
        (input, target) != (DataType::F16, Some(Target::Gfx90a))
    }

    /// How `target` keeps its sums.
    pub(super) fn summing(&self, target: Target) -> Summing {
        let has_16_bits = self.a.dtype.bits() == 16 && self.c.dtype.bits() == 16;
        if self.a_blocks.is_some() || self.b_blocks.is_some() {
            Summing::Blocks
        } else if self.fast_accum || self.a.dtype == DataType::S8 {
            Summing::Plain
        } else if has_16_bits && matches!(target, Target::Gfx11 | Target::Gfx12 | Target::Sm80) {
            Summing::Short
        } else {
            Summing::Folded
        }
    }

    /// The rows of an average group.
    pub(super) fn group_rows(&self) -> u64 {
        self.m.div_ceil(self.groups.max(1).into())
    }

    /// The most bands of `height` rows that so many `rows` can take, since each group starts a new one.
    pub(super) fn most_bands(&self, rows: u64, height: u32) -> u64 {
        rows.min(rows.div_ceil(height.into()) + self.ends.map_or(0, |_| self.groups.into()))
    }

    /// The bands that all rows are likely to take. A group's last is half empty on average.
    pub(super) fn likely_bands(&self, height: u32) -> u64 {
        let (groups, whole) = (u64::from(self.groups), self.m.div_ceil(height.into()));
        if groups > 1 { (whole + groups / 2).max(groups).min(self.m) } else { whole }
    }
}

fn given<T>(
    tensor: &Option<Tensor<'_>>,
    read: impl FnOnce(&Tensor<'_>) -> Result<T>,
) -> Result<Option<T>> {
    tensor.as_ref().map(read).transpose()
}
