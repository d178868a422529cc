//! The matrix product on the host's processors, a block of `c` to a thread.

mod decode;
mod dots;
mod panel;
mod sums;

use std::ops::Range;

use self::sums::{DEPTH, STRIP, Sums};
use super::Problem;
use super::problem::Strided;
use crate::cpu::simd::{Isa, Kernel, LANES, Vector};
use crate::cpu::span::{Float, Span, for_each_vector, pointer};
use crate::cpu::threads::share;
use crate::plan::Progress;
use crate::{bf16, f16};

/// The most rows or columns in a block.
const MAX_SIDE: usize = 256;

/// With few rows the time is that of reading `b`, and a processor prefetches only so many of its rows.
const COLUMNS_PER_ROW: u64 = 8;

/// The fewest columns in a block, over which widening `a` is shared. Twice as many if they adjoin.
const MIN_WIDTH: u64 = 2 * STRIP as u64;

/// Multiply-adds that take about as long as an element of a norm, which is how threads count work.
const PRODUCTS_PER_ELEMENT: u64 = 8;

/// A thread's work in a step, which takes some hundredths of a second.
const STEP_WORK: u64 = 1 << 27;

/// The group of the rows from a bad end on.
const SPOILT: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Block {
    corner: [u64; 2],
    size: [usize; 2],
    /// One that the product lacks is multiplied by nothing.
    group: u32,
}

impl Block {
    /// The block scale of one of its rows, for a panel.
    ///
    /// # Safety
    /// Those exist, and the product's inputs are readable.
    #[inline(always)]
    unsafe fn a_scale(self, problem: &Problem, row: usize, panel: usize) -> f64 {
        // SAFETY: the caller's.
        unsafe { element(problem.a_blocks, [0, self.corner[0] + row as u64, panel as u64], 1.0) }
    }

    /// The same for a column.
    #[inline(always)]
    unsafe fn b_scale(self, problem: &Problem, column: usize, panel: usize) -> f64 {
        let across = (self.corner[1] + column as u64) / DEPTH as u64;
        // SAFETY: the caller's.
        unsafe { element(problem.b_blocks, [self.group.into(), across, panel as u64], 1.0) }
    }
}

/// Computes the blocks that belong to `step`.
///
/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn gemm(problem: &Problem, step: u64) -> Progress {
    let height = problem.group_rows().clamp(1, MAX_SIDE as u64);
    let least = MIN_WIDTH << u32::from(problem.b_strides[0] < problem.b_strides[1]);
    let width = (COLUMNS_PER_ROW * height.next_power_of_two()).clamp(least, MAX_SIDE as u64);
    // SAFETY: the caller's.
    let groups = unsafe { groups(problem) };
    let blocks = groups.last().map_or(0, |group| group.bands.end) * problem.n.div_ceil(width);
    let work =
        (problem.n.min(width) * (height / PRODUCTS_PER_ELEMENT + 1) * u64::from(problem.k)).max(1);
    let in_step = STEP_WORK.div_ceil(work).max(4) * rayon::current_num_threads() as u64;
    let (isa, first) = (Isa::best(), blocks.min(step * in_step));
    share(in_step.min(blocks - first), work, &|part| {
        let numbers = first + part.start..first + part.end;
        // SAFETY: the caller's, and `share` gives out each block once.
        unsafe { isa.run(Blocks { problem, groups: &groups, width, numbers }) }
    });
    if blocks - first > in_step { Progress::More } else { Progress::Done }
}

struct Group {
    number: u32,
    rows: Range<u64>,
    /// Its blocks' places along M, among those of all groups.
    bands: Range<u64>,
}

/// Groups that have each row once.
unsafe fn groups(problem: &Problem) -> Vec<Group> {
    let (mut groups, mut top, mut band) = (Vec::new(), 0, 0);
    while top < problem.m {
        let number = groups.len() as u32;
        let ends = problem.ends.filter(|_| number < problem.groups);
        let end = ends.map_or(problem.m, |ends| {
            // SAFETY: the caller's.
            unsafe { pointer(ends, 4 * u64::from(number)).cast::<u32>().read() }.into()
        });
        let (number, end) =
            if (top..=problem.m).contains(&end) { (number, end) } else { (SPOILT, problem.m) };
        let bands = band..band + (end - top).div_ceil(MAX_SIDE as u64);
        band = bands.end;
        groups.push(Group { number, rows: std::mem::replace(&mut top, end)..end, bands });
    }
    groups
}

/// Running it requires what [`gemm`] does, for the blocks with these numbers.
struct Blocks<'a> {
    problem: &'a Problem,
    groups: &'a [Group],
    width: u64,
    numbers: Range<u64>,
}

impl Kernel for Blocks<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (Self { problem, groups, width, numbers }, mut sums) = (self, Sums::default());
        let across = problem.n.div_ceil(width);
        for number in numbers {
            let (band, left) = (number / across, number % across * width);
            let group = &groups[groups.partition_point(|group| group.bands.end <= band)];
            let top = group.rows.start + (band - group.bands.start) * MAX_SIDE as u64;
            let size = [
                MAX_SIDE.min((group.rows.end - top) as usize),
                width.min(problem.n - left) as usize,
            ];
            let block = Block { corner: [top, left], size, group: group.number };
            // SAFETY: the block lies inside the product.
            unsafe {
                sums.compute::<V>(problem, block);
                finish::<V>(problem, block, &sums);
            }
        }
    }
}

/// The float at `index` in a tensor, or `missing` if there is no tensor.
///
/// # Safety
/// The element is readable.
#[inline(always)]
unsafe fn element(tensor: Option<Strided>, index: [u64; 3], missing: f64) -> f64 {
    let Some(Strided { operand, strides }) = tensor else { return missing };
    let at = pointer(operand, (0..3).map(|axis| index[axis] * strides[axis]).sum());
    // SAFETY: the caller's.
    unsafe {
        match Float::of(operand.dtype) {
            Float::F32 => at.cast::<f32>().read().into(),
            Float::F16 => at.cast::<f16>().read().into(),
            Float::Bf16 => at.cast::<bf16>().read().into(),
        }
    }
}

/// Scales a block's `sums`, adds the bias and the residual, and writes them.
///
/// # Safety
/// As for [`gemm`], and the block lies inside `c`.
#[inline(always)]
unsafe fn finish<V: Vector>(problem: &Problem, block: Block, sums: &Sums) {
    let Block { corner: [top, left], size: [rows, columns], group } = block;
    let if_used = |tensor: Option<Strided>| tensor.filter(|_| group < problem.groups);
    let (mut b_scales, mut biases) = ([1.0; MAX_SIDE], [0.0; MAX_SIDE]);
    for (tensor, values) in [(problem.b_scale, &mut b_scales), (problem.bias, &mut biases)] {
        let Some(tensor) = if_used(tensor) else { continue };
        for (column, value) in (left..).zip(&mut values[..columns]) {
            // SAFETY: the caller's.
            *value = unsafe { element(Some(tensor), [group.into(), column, 0], 0.0) };
        }
    }
    for (down, row) in (0..rows).zip(top..) {
        // SAFETY: the caller's.
        let a_scale = unsafe {
            element(
                if_used(problem.a_scale),
                [0, row, 0],
                if group == SPOILT { f64::NAN } else { 1.0 },
            )
        };
        let c = Span::new(problem.c, row * problem.c_stride);
        for_each_vector(
            left as usize,
            left as usize + columns,
            #[inline(always)]
            |at| {
                let mut values = [0.0; LANES];
                if let Some(Strided { operand, strides }) = problem.residual {
                    // SAFETY: the caller's.
                    values = unsafe { Span::new(operand, row * strides[1]).load::<V>(at) }.to_f32();
                }
                let first = at.start - left as usize;
                let (b_scales, biases) = (&b_scales[first..][..LANES], &biases[first..][..LANES]);
                let sums = sums.strip_at(down, first);
                for (lane, value) in values.iter_mut().enumerate() {
                    let scaled = sums[lane] * a_scale * b_scales[lane];
                    *value = (scaled + biases[lane] + f64::from(*value)) as f32;
                }
                // SAFETY: the caller's.
                unsafe { c.store(at, V::from_f32(values), false) };
            },
        );
    }
}
