//! Tokens of several sequences, which pass through the layers together.

use anyhow::Result;
use ferrotile::Device;

use crate::array::Array;
use crate::cache::{PAGE, Sequence};

/// A sequence, and the tokens that follow those that it holds.
pub(crate) type Piece<'a> = (&'a Sequence, &'a [u32]);

/// All is s32, on the device.
pub(crate) struct Batch {
    pub tokens: Array,
    pub positions: Array,
    /// Each token's place in the cache.
    pub slots: Array,
    /// Each sequence's length, with these tokens.
    pub ends: Array,
    pub pages: Array,
    pub runs: Vec<Run>,
}

/// Sequences that have as many tokens each, and so share a call of attention.
pub(crate) struct Run {
    pub first_sequence: usize,
    pub first_row: usize,
    pub sequences: usize,
    pub queries: usize,
}

impl Batch {
    /// Its page table has room for so many `more` tokens.
    pub fn new(device: &Device, pieces: &[Piece<'_>], more: usize) -> Result<Self> {
        let span =
            |(sequence, new): &Piece<'_>| sequence.tokens.len()..sequence.tokens.len() + new.len();
        let width = pieces.iter().map(|it| (span(it).end + more).div_ceil(PAGE)).max().unwrap_or(0);
        let list = |values: Vec<i32>| Array::upload(device, &[values.len()], &values);
        let pages = Vec::from_iter(pieces.iter().flat_map(|it| it.0.pages(width)));
        let runs = pieces.chunk_by(|a, b| a.1.len() == b.1.len()).scan([0, 0], |next, run| {
            let ([first_sequence, first_row], sequences, queries) =
                (*next, run.len(), run[0].1.len());
            *next = [first_sequence + sequences, first_row + sequences * queries];
            Some(Run { first_sequence, first_row, sequences, queries })
        });
        Ok(Self {
            tokens: list(pieces.iter().flat_map(|it| it.1).map(|&it| it as i32).collect())?,
            positions: list(pieces.iter().flat_map(span).map(|it| it as i32).collect())?,
            slots: list(pieces.iter().flat_map(|it| it.0.slots(span(it))).collect())?,
            ends: list(pieces.iter().map(|it| span(it).end as i32).collect())?,
            pages: Array::upload(device, &[pieces.len(), width], &pages)?,
            runs: runs.collect(),
        })
    }

    pub fn rows(&self) -> usize {
        self.tokens.desc.elements()
    }
}
