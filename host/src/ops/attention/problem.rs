//! Checks either pass, and reduces it to plain data that every device can run.

use std::ops::Range;

use ferrotile_device::band::{FAR, MAX_LEN, Sequences};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::{At, NAMES, Options};
use crate::ops::staging::{Bind, Pass, Staging};
use crate::plan::{self, Progress};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::runtime::tensor::{Operand, bytes};
use crate::types::error::require;
use crate::{DataType, Device, Result, Tensor, TensorDesc};

const MAX_WIDTH: usize = 256;
const MAX_HEADS: usize = 2048;

/// The most heads in all of q, or in a gradient of k, which launches count in 32 bits.
const MAX_ROWS: usize = 1 << 30;

/// A pass whose shapes, types and options agree, and whose tensors are laid out as the device needs.
#[derive(Clone, Copy)]
pub(super) struct Problem {
    tensors: [Sequences; NAMES.len()],
    pub(super) dtype: DataType,
    pub(super) sequences: u32,
    /// The queries and the keys that each has room for, or that all have if they are packed.
    pub(super) lens: [u32; 2],
    /// The heads of keys, the heads of queries for each, and their width.
    pub(super) heads: u32,
    pub(super) group: u32,
    pub(super) width: u32,
    /// The first two dimensions of k and v.
    pub(super) keys: [u32; 2],
    /// The keys that a query sees up to its own, and from its own on.
    pub(super) reach: [u32; 2],
    pub(super) pads_queries: bool,
    pub(super) scale: f32,
    pub(super) softcap: Option<f32>,
}

impl std::ops::Index<At> for Problem {
    type Output = Sequences;

    fn index(&self, at: At) -> &Sequences {
        &self.tensors[at as usize]
    }
}

impl Problem {
    pub(super) fn has(&self, at: At) -> bool {
        self[at].start.is_some()
    }
}

/// The tensors of a pass, of which the forward one has fewer.
#[derive(Clone, Copy)]
struct Tensors<'a>(&'a [Option<Tensor<'a>>]);

impl<'a> Tensors<'a> {
    fn get(self, at: At) -> Option<&'a Tensor<'a>> {
        self.0.get(at as usize)?.as_ref()
    }

    /// None if it is missing.
    fn dims(self, at: At) -> &'a [usize] {
        self.get(at).map_or(&[], |tensor| tensor.desc().dims())
    }

    /// Fails if that one is given, but not with these `dims` and one of these `types`.
    fn expect(self, at: At, dims: &[usize], types: &[DataType]) -> Result<()> {
        let (name, Some(desc)) = (NAMES[at as usize], self.get(at).map(Tensor::desc)) else {
            return Ok(());
        };
        let names = || Vec::from_iter(types.iter().map(DataType::to_string)).join(" or ");
        require!(
            types.contains(&desc.dtype()),
            "{name} is {}, but must be {}",
            desc.dtype(),
            names()
        );
        require!(
            desc.dims() == dims,
            "{name} has shape {:?}, but must have shape {dims:?}",
            desc.dims()
        );
        Ok(())
    }
}

pub(super) fn validate(
    tensors: &[Option<Tensor<'_>>],
    options: Options,
    written: Range<usize>,
    device: &Device,
) -> Result<Box<dyn plan::Problem>> {
    let (mut problem, mut staging) = (shapes(Tensors(tensors), options)?, Staging::default());
    let is_packed = Tensors(tensors).get(At::Packed).is_some();
    for (at, tensor) in tensors.iter().enumerate() {
        let (name, Some(tensor)) = (NAMES[at], tensor) else { continue };
        let is_one_of = |roles: &[At]| roles.iter().any(|&role| role as usize == at);
        let has_floats = is_one_of(&[At::Lse, At::DLse]);
        let is_list = !has_floats && tensor.desc().dims().len() < 3;
        let steps = |desc: &TensorDesc| {
            let (mut steps, first) = ([0; 3], usize::from(is_packed && !is_list));
            for (step, (&len, &stride)) in
                steps[first..].iter_mut().zip(desc.dims().iter().zip(desc.strides()))
            {
                *step = if len > 1 { bytes(stride as u64, desc.dtype()) } else { 0 };
            }
            steps
        };
        let (address, group) = (tensor.operand(name, device)?.address(), problem.group);
        let group = if is_one_of(&[At::K, At::V, At::Dk, At::Dv]) { 0 } else { group.into() };
        let suits = |desc: &TensorDesc| {
            let [outer, token, head] = steps(desc);
            let is_near = token.saturating_mul(256).saturating_add(head.saturating_mul(group))
                < MAX_WINDOW_OFFSET;
            let is_aligned = has_floats || (address | outer | token | head).is_multiple_of(16);
            (has_floats || desc.is_packed_from(desc.dims().len() - 1))
                && (is_list || device.is_cpu() || is_near && is_aligned)
        };
        let (start, desc) =
            staging.place((name, tensor, written.contains(&at)), (name, tensor), suits, device)?;
        problem.tensors[at] = Sequences { start: Some(start), steps: steps(&desc) };
    }
    Ok(staging.around(problem, device))
}

/// The problem, but for its tensors.
fn shapes(tensors: Tensors<'_>, options: Options) -> Result<Problem> {
    let (q, k, is_given) =
        (tensors.dims(At::Q), tensors.dims(At::K), |at| tensors.get(at).is_some());
    let dtype = tensors.get(At::Q).expect("attention has q").desc().dtype();
    require!(
        matches!(dtype, DataType::F16 | DataType::Bf16),
        "q is {dtype}, but must be f16 or bf16"
    );
    let (mut sequences, queries, keys, [heads, key_heads], width) = match (
        q,
        k,
        is_given(At::Packed),
    ) {
        (&[batch, queries, heads, width], &[outer, keys, key_heads, _], false) => {
            (batch, queries, [outer, keys], [heads, key_heads], width)
        }
        (&[tokens, heads, width], &[_, key_heads, _], true) => {
            (1, tokens, [1, tokens], [heads, key_heads], width)
        }
        _ => {
            return Err(crate::Error::InvalidArgument(format!(
                "q has shape {q:?} and k {k:?}, but each must be [B, S, H, D], or with ends [T, H, D]"
            )));
        }
    };
    require!(
        (8..=MAX_WIDTH).contains(&width) && width.is_multiple_of(8),
        "q's heads have {width} elements, but must have a multiple of 8 up to {MAX_WIDTH}"
    );
    require!(
        (1..=MAX_HEADS).contains(&heads) && key_heads > 0 && heads.is_multiple_of(key_heads),
        "q has {heads} heads and k has {key_heads}, but q must have a multiple of k's, from 1 to {MAX_HEADS}"
    );
    let like_k = [if is_given(At::Pages) { keys[0] } else { sequences }, keys[1], key_heads, width];
    let (like_k, like_lse, floats) =
        (&like_k[4 - q.len()..], &q[..q.len() - 1], [DataType::F32, dtype]);
    let (rows, mut len) = (sequences.saturating_mul(queries).saturating_mul(heads), keys[1]);
    if is_given(At::Packed) {
        require!(
            ![At::Starts, At::Ends, At::Pages].into_iter().any(is_given),
            "ends says which keys packed sequences have, so k_starts, k_ends and pages cannot go with it"
        );
        sequences = tensors.dims(At::Packed).first().copied().unwrap_or(1);
    }
    if is_given(At::Pages) {
        require!(
            is_given(At::Ends),
            "pages need k_ends, which says how many keys each sequence has"
        );
        let pages = tensors.dims(At::Pages).last().copied().unwrap_or(1);
        tensors.expect(At::Pages, &[sequences, pages], &[DataType::S32])?;
        len = len.saturating_mul(pages);
    }
    let expected: [(&[At], &[usize], &[DataType]); 6] = [
        (&[At::K, At::V, At::Dk, At::Dv], like_k, &[dtype]),
        (&[At::Out, At::DOut, At::Dq], q, &[dtype]),
        (&[At::Lse, At::DLse], like_lse, &[DataType::F32]),
        (&[At::Starts, At::Ends, At::Packed], &[sequences], &[DataType::S32]),
        (&[At::Sinks], &[heads], &floats),
        (&[At::DSinks], &[heads], &[DataType::F32, DataType::F16, DataType::Bf16]),
    ];
    for (roles, dims, types) in expected {
        roles.iter().try_for_each(|&at| tensors.expect(at, dims, types))?;
    }
    require!(is_given(At::Sinks) || !is_given(At::DSinks), "dsinks is given, but sinks is not");

    let group = heads / key_heads;
    require!(
        queries.saturating_mul(group).max(len).max(keys[0]) <= MAX_LEN as usize,
        "a sequence has {queries} queries in groups of {group} heads, and room for {len} keys, but the limit on each is {MAX_LEN}"
    );
    let key_rows = if is_given(At::Dk) { like_k.iter().product::<usize>() / width } else { 0 };
    let most = rows.max(key_rows).max(sequences.saturating_mul(heads));
    require!(most <= MAX_ROWS, "there are {most} heads in all, and the limit is {MAX_ROWS}");
    let terms = rows.saturating_add(64 * (sequences + 1) * heads).saturating_mul(16);
    require!(
        !is_given(At::DSinks) || terms < MAX_WINDOW_OFFSET as usize,
        "{rows} heads in {sequences} sequences are too many for dsinks: split the batch"
    );

    let Options { causal, pads_queries, window, softcap, scale } = options;
    let scale = scale.unwrap_or((width as f64).sqrt().recip() as f32);
    require!(scale.abs() <= 2f32.powi(60), "the scale must be within 2^60 of zero, but is {scale}");
    require!(window != Some(0), "the window must have a key, but is 0");
    if let Some(cap) = softcap {
        require!(
            (2f32.powi(-60)..=2f32.powi(60)).contains(&cap),
            "the soft cap must be from 2^-60 to 2^60, but is {cap}"
        );
    }
    let back = window.map_or(FAR, |keys| keys.min(FAR as usize) as u32);
    Ok(Problem {
        tensors: [Sequences { start: None, steps: [0; 3] }; NAMES.len()],
        dtype,
        sequences: sequences as u32,
        lens: [queries as u32, len as u32],
        heads: key_heads as u32,
        group: group as u32,
        width: width as u32,
        keys: keys.map(|len| len as u32),
        reach: [back, if causal || window.is_some() { 1 } else { FAR }],
        pads_queries,
        scale,
        softcap,
    })
}

impl Pass for Problem {
    fn scratch_bytes(&self, gpu: &Gpu) -> u64 {
        super::launches::scratch_bytes(self, gpu)
    }

    fn launches(&self, gpu: &Gpu, scratch: Operand, visit: Visit<'_>) -> Result<()> {
        super::launches::launches(self, gpu, scratch, visit)
    }

    unsafe fn run_on_cpu(&self, bind: Bind<'_>, step: u64) -> Progress {
        let tensors =
            self.tensors.map(|tensor| Sequences { start: tensor.start.map(bind), ..tensor });
        // SAFETY: the caller's.
        unsafe { super::cpu::run(&Self { tensors, ..*self }, step) }
    }
}
