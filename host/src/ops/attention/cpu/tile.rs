//! Which rows a thread takes, which columns those meet, and where both are.

use std::ops::Range;

use super::block::Block;
use super::head;
use crate::cpu::codes::read_code;
use crate::cpu::simd::Vector;
use crate::cpu::span::pointer;
use crate::ops::attention::At;
use crate::ops::attention::problem::Problem;

/// The columns in a step, and the most rows in a tile.
pub(super) const STEP: usize = 64;
pub(super) const ROWS: usize = STEP;

/// The s32 `bytes` into a tensor, if it is given. One that is negative is past any limit.
unsafe fn word(problem: &Problem, at: At, bytes: u64) -> Option<usize> {
    // SAFETY: as the caller promises.
    Some(unsafe { read_code(pointer(problem[at].start?, bytes), 4) } as usize)
}

/// One sequence's part of the tensors.
#[derive(Clone, Copy)]
pub(super) struct Sequence {
    /// Its index in their first dimension, and its first token in their second.
    index: usize,
    first: usize,
    /// The queries and the keys that it has room for.
    pub(super) lens: [usize; 2],
    /// Where the keys that it has start and end.
    keys: [usize; 2],
    pub(super) is_spoilt: bool,
}

impl Sequence {
    /// Those that have each token once. Where they are packed, the last has the tokens after the last good end.
    ///
    /// # Safety
    /// The problem's tensors are live.
    pub(super) unsafe fn all(problem: &Problem) -> Vec<Self> {
        // SAFETY: each has a word for each sequence.
        let word = |at, index: usize| unsafe { word(problem, at, 4 * index as u64) };
        let (lens, count) = (problem.lens.map(|len| len as usize), problem.sequences as usize);
        let new = |index, first, lens: [usize; 2], [start, end]: [usize; 2]| {
            let is_spoilt = start > end || end > lens[1];
            Self {
                index,
                first,
                lens,
                keys: if is_spoilt { [0; 2] } else { [start, end] },
                is_spoilt,
            }
        };
        if !problem.has(At::Packed) {
            let keys = |index| {
                [word(At::Starts, index).unwrap_or(0), word(At::Ends, index).unwrap_or(lens[1])]
            };
            return Vec::from_iter((0..count).map(|index| new(index, 0, lens, keys(index))));
        }
        let (mut all, mut first) = (Vec::new(), 0);
        while all.len() < count
            && let Some(end) =
                word(At::Packed, all.len()).filter(|end| (first..=lens[0]).contains(end))
        {
            all.push(new(0, first, [end - first; 2], [0, end - first]));
            first = end;
        }
        all.push(Self {
            is_spoilt: all.len() < count,
            ..new(0, first, [lens[0] - first; 2], [0; 2])
        });
        all
    }
}

/// Some keys of one head, or else the heads of its group for some queries in turn.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub(super) problem: &'a Problem,
    pub(super) sequence: Sequence,
    pub(super) holds_keys: bool,
    head: usize,
    top: usize,
    pub(super) rows: usize,
}

impl<'a> Tile<'a> {
    pub(super) fn all(
        problem: &'a Problem,
        sequence: Sequence,
        holds_keys: bool,
    ) -> impl Iterator<Item = Self> {
        let first = Self { problem, sequence, holds_keys, head: 0, top: 0, rows: 0 };
        let rows = sequence.lens[usize::from(holds_keys)] * first.group();
        let line = move |head| {
            (0..rows).step_by(ROWS).map(move |top| Self {
                head,
                top,
                rows: ROWS.min(rows - top),
                ..first
            })
        };
        (0..problem.heads as usize).flat_map(line)
    }

    /// The rows that a token has.
    #[inline(always)]
    fn group(self) -> usize {
        if self.holds_keys { 1 } else { self.problem.group as usize }
    }

    /// A `row`'s indices in its tensors.
    #[inline(always)]
    pub(super) fn row(self, row: usize) -> [usize; 3] {
        let (row, group) = (self.top + row, self.group());
        [self.sequence.index, self.sequence.first + row / group, self.head * group + row % group]
    }

    /// The columns that a `row` meets.
    #[inline(always)]
    pub(super) fn band(self, row: usize) -> Range<usize> {
        let ([start, end], [queries, room]) =
            (self.sequence.keys.map(|it| it as i64), self.sequence.lens.map(|it| it as i64));
        let ([back, ahead], token) =
            (self.problem.reach.map(i64::from), ((self.top + row) / self.group()) as i64);
        // The key at which the first query is.
        let own = if self.problem.pads_queries { room } else { end } - queries;
        let (ends, len) = match self.holds_keys {
            true => (
                [token - own + 1 - ahead, token - own + back],
                if (start..end).contains(&token) { queries } else { 0 },
            ),
            false => ([token + own - start + 1 - back, token + own - start + ahead], end - start),
        };
        ends[0].clamp(0, len) as usize..ends[1].clamp(0, len) as usize
    }

    /// Those of them in the step from column `first` on, counted from there.
    #[inline(always)]
    pub(super) fn seen(self, row: usize, first: usize) -> Range<usize> {
        let band = self.band(row);
        band.start.saturating_sub(first).min(STEP)..band.end.saturating_sub(first).min(STEP)
    }

    /// The columns that any row meets.
    #[inline(always)]
    pub(super) fn range(self) -> Range<usize> {
        let mut bands = (0..self.rows).map(|row| self.band(row)).filter(|band| !band.is_empty());
        let first = bands.next().unwrap_or_default();
        first.start..bands.next_back().map_or(first.end, |last| last.end)
    }

    /// The first column of each step.
    #[inline(always)]
    pub(super) fn steps(self) -> impl Iterator<Item = usize> {
        (self.range().start / STEP * STEP..self.range().end).step_by(STEP)
    }

    /// A `column`'s indices in its tensors, unless its page does not exist. Where it is a query, that is for one
    /// `member` of the group.
    ///
    /// # Safety
    /// The problem's tensors are live, and the column is in its range.
    #[inline(always)]
    pub(super) unsafe fn column(self, column: usize, member: usize) -> Option<[usize; 3]> {
        let (Self { problem, sequence: Sequence { index, first, keys, .. }, .. }, len) =
            (self, self.problem.keys[1] as usize);
        if self.holds_keys {
            return Some([index, first + column, self.head * problem.group as usize + member]);
        }
        let token = first + keys[0] + column;
        if !problem.has(At::Pages) {
            return Some([index, token, self.head]);
        }
        // SAFETY: as the caller promises.
        let page = unsafe {
            word(
                problem,
                At::Pages,
                index as u64 * problem[At::Pages].steps[0] + 4 * (token / len) as u64,
            )
        }?;
        (page < problem.keys[0] as usize).then_some([page, token % len, self.head])
    }

    /// Its rows of a tensor.
    ///
    /// # Safety
    /// The problem's tensors are live.
    #[inline(always)]
    pub(super) unsafe fn load_rows<V: Vector>(self, at: At) -> Block {
        let mut block = Block::new(self.rows, self.problem.width as usize);
        for row in 0..self.rows {
            // SAFETY: as the caller promises.
            unsafe {
                head(self.problem, at, self.row(row))
                    .expect("it is given")
                    .widen::<V>(&mut block[row])
            };
        }
        block
    }

    /// Loads the step from column `first` on, with zeros outside its range. It says whether all the pages exist.
    ///
    /// # Safety
    /// The same.
    #[inline(always)]
    pub(super) unsafe fn load_step<V: Vector>(
        self,
        at: At,
        [first, member]: [usize; 2],
        step: &mut Block,
    ) -> bool {
        let (range, mut all_exist) = (self.range(), true);
        for column in first..first + STEP {
            // SAFETY: as the caller promises.
            unsafe {
                let indices = range.contains(&column).then(|| self.column(column, member));
                all_exist &= indices != Some(None);
                match indices.flatten().and_then(|indices| head(self.problem, at, indices)) {
                    Some(span) => span.widen::<V>(&mut step[column - first]),
                    None => step[column - first].fill(0.0),
                }
            }
        }
        all_exist
    }

    /// Stores one `row` of `sums`, times a `factor` plus a `term`.
    ///
    /// # Safety
    /// The same, and the tensor is an output.
    #[inline(always)]
    pub(super) unsafe fn store<V: Vector>(
        self,
        at: At,
        row: usize,
        sums: &mut Block,
        [factor, term]: [f32; 2],
    ) {
        sums[row].iter_mut().for_each(|sum| *sum = sum.mul_add(factor, term));
        // SAFETY: as the caller promises.
        unsafe {
            head(self.problem, at, self.row(row)).expect("it is given").narrow::<V>(&sums[row])
        }
    }
}
