//! What matrix products share on the host's processors. Each gives a block of `c` to a thread.

pub(crate) mod decode;
pub(crate) mod panel;
pub(crate) mod sums;

use std::ops::Range;

use self::sums::{STRIP, Sums};
use super::simd::{Isa, Kernel, LANES, Vector};
use super::span::{Float, Span, for_each_vector, pointer};
use super::threads::share;
use crate::plan::Progress;
use crate::runtime::tensor::{Operand, Strided};
use crate::{bf16, f16};

/// The most rows or columns in a block.
pub(crate) const MAX_SIDE: usize = 256;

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
pub(crate) struct Block {
    pub(crate) corner: [u64; 2],
    pub(crate) size: [usize; 2],
    /// One that the product lacks is multiplied by nothing.
    pub(crate) group: u32,
}

/// What makes the sums of a product's blocks.
pub(crate) trait Factors: Sync {
    /// Starts the `sums` of a block, and adds its products to them.
    ///
    /// # Safety
    /// The block lies inside the product, whose inputs are readable. It has one of the product's groups, and
    /// starts with a strip.
    unsafe fn sum<V: Vector>(&self, block: Block, sums: &mut Sums);
}

/// All of a product but its two factors. Strides count bytes.
pub(crate) struct Frame {
    pub(crate) m: u64,
    pub(crate) n: u64,
    pub(crate) k: u32,
    /// 1 if there are no `ends`.
    pub(crate) groups: u32,
    pub(crate) ends: Option<Operand>,
    /// Whether `b`'s rows lie side by side, so that a wider block reads longer runs.
    pub(crate) rows_adjoin: bool,
    pub(crate) a_scale: Option<Strided>,
    pub(crate) b_scale: Option<Strided>,
    pub(crate) bias: Option<Strided>,
    pub(crate) residual: Option<Strided>,
    pub(crate) c: Operand,
    pub(crate) c_stride: u64,
}

/// Computes the blocks that belong to `step`.
///
/// # Safety
/// Both describe live host memory, held exclusively where it is written.
pub(crate) unsafe fn multiply(frame: &Frame, factors: &impl Factors, step: u64) -> Progress {
    let height = frame.m.div_ceil(frame.groups.max(1).into()).clamp(1, MAX_SIDE as u64);
    let least = MIN_WIDTH << u32::from(frame.rows_adjoin);
    let width = (COLUMNS_PER_ROW * height.next_power_of_two()).clamp(least, MAX_SIDE as u64);
    // SAFETY: the caller's.
    let groups = unsafe { groups(frame) };
    let blocks = groups.last().map_or(0, |group| group.bands.end) * frame.n.div_ceil(width);
    let work =
        (frame.n.min(width) * (height / PRODUCTS_PER_ELEMENT + 1) * u64::from(frame.k)).max(1);
    let in_step = STEP_WORK.div_ceil(work).max(4) * rayon::current_num_threads() as u64;
    let (isa, first) = (Isa::best(), blocks.min(step * in_step));
    share(in_step.min(blocks - first), work, &|part| {
        let numbers = first + part.start..first + part.end;
        // SAFETY: the caller's, and `share` gives out each block once.
        unsafe { isa.run(Blocks { frame, factors, groups: &groups, width, numbers }) }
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
unsafe fn groups(frame: &Frame) -> Vec<Group> {
    let (mut groups, mut top, mut band) = (Vec::new(), 0, 0);
    while top < frame.m {
        let number = groups.len() as u32;
        let ends = frame.ends.filter(|_| number < frame.groups);
        let end = ends.map_or(frame.m, |ends| {
            // SAFETY: the caller's.
            unsafe { pointer(ends, 4 * u64::from(number)).cast::<u32>().read() }.into()
        });
        let (number, end) =
            if (top..=frame.m).contains(&end) { (number, end) } else { (SPOILT, frame.m) };
        let bands = band..band + (end - top).div_ceil(MAX_SIDE as u64);
        band = bands.end;
        groups.push(Group { number, rows: std::mem::replace(&mut top, end)..end, bands });
    }
    groups
}

/// Running it requires what [`multiply`] does, for the blocks with these numbers.
struct Blocks<'a, F> {
    frame: &'a Frame,
    factors: &'a F,
    groups: &'a [Group],
    width: u64,
    numbers: Range<u64>,
}

impl<F: Factors> Kernel for Blocks<'_, F> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (Self { frame, factors, groups, width, numbers }, mut sums) = (self, Sums::default());
        let across = frame.n.div_ceil(width);
        for number in numbers {
            let (band, left) = (number / across, number % across * width);
            let group = &groups[groups.partition_point(|group| group.bands.end <= band)];
            let top = group.rows.start + (band - group.bands.start) * MAX_SIDE as u64;
            let size =
                [MAX_SIDE.min((group.rows.end - top) as usize), width.min(frame.n - left) as usize];
            let block = Block { corner: [top, left], size, group: group.number };
            // SAFETY: the block lies inside the product.
            unsafe {
                match block.group < frame.groups {
                    true => factors.sum::<V>(block, &mut sums),
                    false => sums.start(size, 1),
                }
                finish::<V>(frame, block, &sums);
            }
        }
    }
}

/// The float at `index` in a tensor, or `missing` if there is no tensor.
///
/// # Safety
/// The element is readable.
#[inline(always)]
pub(crate) unsafe fn element(tensor: Option<Strided>, index: [u64; 3], missing: f64) -> f64 {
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
/// As for [`multiply`], and the block lies inside `c`.
#[inline(always)]
unsafe fn finish<V: Vector>(frame: &Frame, block: Block, sums: &Sums) {
    let Block { corner: [top, left], size: [rows, columns], group } = block;
    let if_used = |tensor: Option<Strided>| tensor.filter(|_| group < frame.groups);
    let (mut b_scales, mut biases) = ([1.0; MAX_SIDE], [0.0; MAX_SIDE]);
    for (tensor, values) in [(frame.b_scale, &mut b_scales), (frame.bias, &mut biases)] {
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
                if_used(frame.a_scale),
                [0, row, 0],
                if group == SPOILT { f64::NAN } else { 1.0 },
            )
        };
        let c = Span::new(frame.c, row * frame.c_stride);
        for_each_vector(
            left as usize,
            left as usize + columns,
            #[inline(always)]
            |at| {
                let mut values = [0.0; LANES];
                if let Some(Strided { operand, strides }) = frame.residual {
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
