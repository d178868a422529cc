//! Cuts a cast between any two layouts into regions, in each of which both are merely strided.
//!
//! Whole blocks add an axis each. A dimension that ends inside a block, or whose blocks in the two
//! layouts do not divide each other, adds regions, and so does the output's padding.

use std::ops::Range;

use arrayvec::ArrayVec;
use ferrotile_device::kernels::cast::reorder::{Axis, Step};
use num_integer::gcd;

use super::{Packed, Reorder};
use crate::runtime::tensor::Operand;
use crate::types::desc::{Digit, MAX_BLOCKS, MAX_RANK};
use crate::{Result, TensorDesc};

/// Elements that are evenly spaced along each axis. No two share a byte of y.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    /// From the first element of the whole cast.
    pub(crate) start: Step,
    /// In order of their steps in y. Each is longer than 1.
    pub(crate) axes: ArrayVec<Axis, { MAX_RANK + 2 * MAX_BLOCKS }>,
    /// It is y's padding, which gets zero bits and has nothing in x.
    pub(crate) is_padding: bool,
}

/// A part of a reorder. Parts may share bytes of a 4-bit y, so they must run one after another.
pub(crate) enum Part<'a> {
    Packed(Packed),
    Strided(&'a Region),
}

impl Reorder {
    /// Calls `visit` on parts that between them have each element and each piece of padding once.
    pub(crate) fn parts(&self, visit: &mut dyn FnMut(Part<'_>) -> Result<()>) -> Result<()> {
        let (dims, padded) = (self.y_desc.dims(), self.y_desc.padded_dims());
        let padded_dims = (0..dims.len()).filter(|&dim| padded[dim] > dims[dim]);
        for padded_dim in [None].into_iter().chain(padded_dims.map(Some)) {
            let range = |dim: usize| match padded_dim {
                Some(first) if dim == first => dims[dim]..padded[dim],
                Some(first) if dim > first => 0..padded[dim],
                _ => 0..dims[dim],
            };
            let mut cutter = Cutter {
                reorder: self,
                ranges: (0..dims.len()).map(range).collect(),
                region: Region {
                    start: Step::default(),
                    axes: ArrayVec::new(),
                    is_padding: padded_dim.is_some(),
                },
                visit,
            };
            cutter.cut_from(0)?;
        }
        Ok(())
    }

    /// The same work as one run, if it is contiguous in both tensors and starts on whole bytes.
    fn as_packed(&self, region: &Region) -> Option<Packed> {
        let (&[Axis { len, step }], false) = (&region.axes[..], region.is_padding) else {
            return None;
        };
        let ((x, x_odd), (y, y_odd)) =
            (locate(self.x, region.start.x), locate(self.y, region.start.y));
        let first_index = self.first_index.wrapping_add(region.start.index);
        ((step.x, step.y) == (1, 1) && step.index <= 1 && !x_odd && !y_odd).then_some(Packed {
            x,
            y,
            len: len as usize,
            first_index,
            conversion: self.conversion,
        })
    }
}

/// The byte that holds `element` of `operand`, and whether the element is its high half.
pub(crate) fn locate(operand: Operand, element: u64) -> (Operand, bool) {
    match operand.dtype.bits() {
        4 => (operand.advanced(element / 2), element % 2 == 1),
        bits => (operand.advanced(element * u64::from(bits / 8)), false),
    }
}

struct Cutter<'a, 'v> {
    reorder: &'a Reorder,
    /// The indices to cover, none of them empty.
    ranges: ArrayVec<Range<usize>, MAX_RANK>,
    /// What the dimensions that have been cut contribute.
    region: Region,
    visit: &'a mut (dyn FnMut(Part<'_>) -> Result<()> + 'v),
}

impl Cutter<'_, '_> {
    fn cut_from(&mut self, dim: usize) -> Result<()> {
        match self.ranges.get(dim) {
            Some(range) => self.cut(dim, range.clone()),
            None => self.finish(self.region.merged()),
        }
    }

    /// Covers `range` of `dim`, and with each piece of it all later dimensions.
    fn cut(&mut self, dim: usize, Range { mut start, end }: Range<usize>) -> Result<()> {
        while end - start > 1 {
            let y = moving_digit(&self.reorder.y_desc, dim, start..end);
            let x = self.x_desc().map(|desc| moving_digit(desc, dim, start..end));
            let x = x.unwrap_or(Digit { place: 1, len: 0, stride: 0 });
            // Both layouts repeat with this period. Places are below 2^32, so it cannot overflow.
            let period = x.place / gcd(x.place, y.place) * y.place;
            let count = (end - start) / period;
            if count > 1 && start.is_multiple_of(period) {
                let step = Step {
                    x: (period / x.place * x.stride) as u64,
                    y: (period / y.place * y.stride) as u64,
                    index: self.index(dim, period),
                };
                self.region.axes.push(Axis { len: count as u64, step });
                self.cut(dim, start..start + period)?;
                self.region.axes.pop();
                start += count * period;
            } else {
                let boundary = (start + 1).next_multiple_of(x.place.max(y.place));
                self.cut(dim, start..boundary)?;
                start = boundary;
            }
        }
        if start < end { self.cut_after(dim, start) } else { Ok(()) }
    }

    /// Covers the later dimensions, at `index` along `dim`.
    fn cut_after(&mut self, dim: usize, index: usize) -> Result<()> {
        let before = self.region.start;
        if index > 0 {
            let x = self.x_desc().map_or(0, |desc| desc.distance(dim, index)) as u64;
            let y = self.reorder.y_desc.distance(dim, index) as u64;
            self.region.start = before.plus(1, Step { x, y, index: self.index(dim, index) });
        }
        self.cut_from(dim + 1)?;
        self.region.start = before;
        Ok(())
    }

    /// Visits `region`. If y has 4 bits, the even and the odd places along any axis with an odd
    /// step go apart, which leaves all of a region in the same half of its bytes.
    fn finish(&mut self, region: Region) -> Result<()> {
        if let Some(packed) = self.reorder.as_packed(&region) {
            return (self.visit)(Part::Packed(packed));
        }
        let odd = region.axes.iter().position(|axis| axis.step.y % 2 == 1);
        let Some(at) = odd.filter(|_| self.reorder.y.dtype.bits() == 4) else {
            return (self.visit)(Part::Strided(&region));
        };
        let Axis { len, step } = region.axes[at];
        (0..2).try_for_each(|parity| {
            let mut half = Region { start: region.start.plus(parity, step), ..region.clone() };
            half.axes[at] = Axis { len: (len - parity).div_ceil(2), step: step.plus(1, step) };
            self.finish(half.merged())
        })
    }

    fn x_desc(&self) -> Option<&TensorDesc> {
        (!self.region.is_padding).then_some(&self.reorder.x_desc)
    }

    /// What `count` steps along `dim` add to the row-major index; 0 where no rounding needs it, so
    /// that it keeps no axes from merging.
    fn index(&self, dim: usize, count: usize) -> u64 {
        let later = self.x_desc().zip(self.reorder.conversion.noise);
        later.map_or(0, |(desc, _)| count * desc.dims()[dim + 1..].iter().product::<usize>()) as u64
    }
}

/// The highest digit that changes within `range`, which has two indices or more.
fn moving_digit(desc: &TensorDesc, dim: usize, range: Range<usize>) -> Digit {
    let moves = |digit: &Digit| range.start / digit.place != (range.end - 1) / digit.place;
    desc.digits(dim).filter(moves).last().expect("the lowest digit has place 1")
}

impl Region {
    /// The same elements, with as few axes as can be.
    fn merged(&self) -> Self {
        let mut sorted = self.axes.clone();
        sorted.sort_unstable_by_key(|axis| axis.step.y);
        let mut merged =
            Self { start: self.start, axes: ArrayVec::new(), is_padding: self.is_padding };
        for axis in sorted.into_iter().filter(|axis| axis.len > 1) {
            match merged.axes.last_mut() {
                Some(inner) if Step::default().plus(inner.len, inner.step) == axis.step => {
                    inner.len *= axis.len;
                }
                _ => merged.axes.push(axis),
            }
        }
        merged
    }

    /// The axis along which x is densest, if there is one on which it moves.
    pub(crate) fn densest_in_x(&self) -> Option<usize> {
        let moving = (0..self.axes.len()).filter(|&at| self.axes[at].step.x > 0);
        moving.min_by_key(|&at| self.axes[at].step.x)
    }

    /// The part of this region that lies in `range` along axis `at`.
    pub(super) fn slice(&self, at: usize, range: Range<u64>) -> Self {
        let mut slice =
            Self { start: self.start.plus(range.start, self.axes[at].step), ..self.clone() };
        slice.axes[at].len = range.end - range.start;
        slice.axes.retain(|axis| axis.len > 1);
        slice
    }
}
