//! Checks a routing, and launches it.

use ferrotile_device::abi::{Counted, Listed, Numbered};
use ferrotile_device::geometry::VECTOR_LEN;
use ferrotile_device::kernels::experts::route::{Args, INSTANCES, Rule};
use ferrotile_device::kernels::experts::{Instance, Lds, MAX_EXPERTS, Step};

use super::{Route, Scoring};
use crate::ops::checks::{check_float, check_indices, check_packed, check_shape};
use crate::plan::{self, Each, Progress, Rows};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, Visit};
use crate::runtime::tensor::Operand;
use crate::types::error::require;
use crate::{DataType, Device, Result, catalogue};

/// A routing whose shapes and types agree.
pub(super) struct Problem {
    /// The logits, the weights and the indices.
    pub(super) tensors: [Operand; 3],
    pub(super) tokens: Rows<[u64; 3]>,
    pub(super) bias: Option<Operand>,
    pub(super) experts: u32,
    pub(super) rule: Rule,
}

impl Problem {
    pub(super) fn new(route: &Route<'_>, device: &Device) -> Result<Self> {
        let Route { logits, weights, indices, groups: [groups, top_groups], scale, .. } = route;
        let tensors = [
            logits.rows_like("logits", ("logits", logits), device)?,
            weights.rows_like("weights", ("weights", weights), device)?,
            indices.rows_like("indices", ("weights", weights), device)?,
        ];
        let [dtype, weights_type, indices_type] = tensors.map(|it| it.dtype);
        check_float("logits", dtype)?;
        require!(weights_type == DataType::F32, "weights is {weights_type}, but must be f32");
        check_indices("indices", indices_type)?;
        let [(&experts, leading), (&top_k, _)] =
            [logits, weights].map(|it| it.desc().dims().split_last().expect("it has rows"));
        check_shape("weights", weights.desc(), &[leading, &[top_k]].concat())?;
        require!(
            (1..=MAX_EXPERTS as usize).contains(&experts),
            "there are {experts} experts, but must be from 1 to {MAX_EXPERTS}"
        );
        require!(
            experts.is_multiple_of(*groups),
            "{experts} experts do not make {groups} equal groups"
        );
        require!(
            (1..=*groups).contains(top_groups),
            "top_groups is {top_groups}, but must be from 1 to the {groups} groups"
        );
        let open = experts / groups * top_groups;
        require!(
            (1..=open).contains(&top_k),
            "top_k is {top_k}, but must be from 1 to the {open} experts that can be chosen"
        );
        require!(scale.is_finite(), "scale is {scale}, but must be finite");
        let bias = route.bias.as_ref().map(|bias| {
            let found = bias.desc().dtype();
            require!(
                found == DataType::F32 || found == dtype,
                "bias is {found}, but must be f32 or have the logits' type, {dtype}"
            );
            check_shape("bias", bias.desc(), &[experts])?;
            check_packed("bias", bias.desc())?;
            bias.operand("bias", device)
        });
        Ok(Self {
            tensors,
            tokens: Rows::new(leading, |dim, _| {
                [logits, weights, indices].map(|it| it.byte_stride(dim))
            }),
            bias: bias.transpose()?,
            experts: experts as u32,
            rule: Rule {
                top_k: top_k as u32,
                group_len: (experts / groups) as u32,
                top_groups: if top_groups < groups { *top_groups as u32 } else { 0 },
                is_sigmoid: route.scoring == Scoring::Sigmoid,
                normalizes: route.normalize,
                // The plan cache takes the two zeros for one.
                scale: scale + 0.0,
            },
        })
    }
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        let Self { tensors, experts, rule, .. } = *self;
        let (dtype, start) = (tensors[0].dtype, self.bias);
        let bias = |is_wide| {
            let has_type = start.is_some_and(|it| (it.dtype == DataType::F32) == is_wide);
            Listed { start, len: if has_type { experts } else { 0 } }
        };
        let kernel = catalogue::kernel(INSTANCES, Instance::new(dtype, Step::Route, false))?;
        let lanes = experts.next_multiple_of(gpu.target.spec().wave_size);
        let each = Each { width: lanes * VECTOR_LEN, lanes, column_bytes: 0, together: Some(1) };
        self.tokens.cover(
            gpu,
            each,
            |_| 0,
            |batch| {
                let span = |at: usize, dtype| Counted {
                    place: batch.place(tensors[at], |bytes| bytes[at]),
                    len: if tensors[at].dtype == dtype { rule.top_k } else { 0 },
                };
                let args = Args {
                    logits: Counted { len: experts, ..span(0, dtype) },
                    bias: bias(false),
                    wide_bias: bias(true),
                    has_bias: self.bias.is_some(),
                    weights: span(1, DataType::F32),
                    indices: span(2, DataType::S32),
                    wide_indices: span(2, DataType::S64),
                    rule,
                    lds: Lds::GIVEN,
                };
                let given = (args, Numbered { geometry: batch.geometry, numbers: [0; 3] });
                visit(&Launch::new(kernel, batch.grid, batch.threads, Lds::bytes(lanes), given))
            },
        )
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<Progress> {
        // SAFETY: the caller's.
        unsafe { super::cpu::route(self) };
        Ok(Progress::Done)
    }
}
