//! The paged KV cache, which grows with its sequences.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use ferrotile::Cast;

use crate::array::Array;
use crate::files::size;
use crate::{Config, Model};

/// The tokens in a page, which suits every target's tiles.
pub(crate) const PAGE: usize = 64;

#[derive(Default)]
pub(crate) struct Cache {
    /// Each layer's keys and values, as `[pages, PAGE, heads, D]`.
    pub layers: Vec<[Array; 2]>,
    /// Each rotation's cosines and sines, for all the positions that a sequence has room for.
    pub rotations: Vec<[Array; 2]>,
    pub sequences: Vec<Sequence>,
}

#[derive(Default)]
pub(crate) struct Sequence {
    /// Those whose keys and values it holds.
    pub tokens: Vec<u32>,
    pages: Vec<i32>,
}

impl Cache {
    /// Makes room for sequences of these `lengths`. After an error, it holds what it did.
    pub fn reserve(&mut self, model: &Model, lengths: &[usize]) -> Result<()> {
        let Config { heads: [_, heads], head_width, .. } = model.config;
        self.sequences.resize_with(lengths.len().max(self.sequences.len()), Sequence::default);
        let needed = |(at, it): (usize, &Sequence)| {
            it.pages.len().max(lengths.get(at).map_or(0, |it| it.div_ceil(PAGE)))
        };
        let needed = Vec::from_iter(self.sequences.iter().enumerate().map(needed));
        let (taken, pages): (usize, usize) =
            (self.sequences.iter().map(|it| it.pages.len()).sum(), needed.iter().sum());
        if pages == taken {
            return Ok(());
        }

        let (dims, info) = ([pages, PAGE, heads, head_width], model.device.info());
        let bytes =
            4.0 * model.layers.len() as f64 * dims.iter().map(|&it| it as f64).product::<f64>();
        let sizes = || {
            let [cache, weights, memory] =
                [bytes, model.bytes() as f64, info.memory_bytes as f64].map(size);
            let (tokens, id) = (pages * PAGE, info.id);
            format!(
                "a KV cache of {tokens} tokens takes {cache}, beside {weights} of weights, and {id} has {memory}"
            )
        };
        ensure!(
            bytes + (model.bytes() as f64) < info.memory_bytes as f64 && pages * PAGE < 1 << 31,
            sizes()
        );
        self.grow(model, dims, taken, needed.iter().max().unwrap_or(&0) * PAGE)
            .with_context(sizes)?;
        let mut free = taken as i32..;
        for (sequence, needed) in self.sequences.iter_mut().zip(needed) {
            sequence.pages.extend(free.by_ref().take(needed - sequence.pages.len()));
        }
        Ok(())
    }

    /// One layer at a time, so that the old and the new need not both fit.
    fn grow(
        &mut self,
        model: &Model,
        dims: [usize; 4],
        taken: usize,
        positions: usize,
    ) -> Result<()> {
        let (device, kept) = (&model.device, [taken, dims[1], dims[2], dims[3]]);
        for at in 0..model.layers.len() {
            let mut new = [
                Array::zeros(device, model.dtype, &dims)?,
                Array::zeros(device, model.dtype, &dims)?,
            ];
            let Some(old) = self.layers.get_mut(at) else {
                self.layers.push(new);
                continue;
            };
            for (old, new) in old.iter().zip(&mut new) {
                Cast::new(old.part(0, &kept)?, new.part_mut(0, &kept)?).run(device)?;
            }
            *old = new;
        }
        let upload = |table: Vec<f32>| Array::upload(device, &[positions, dims[3] / 2], &table);
        let tables = model.config.rotations.iter().map(|it| it.tables(positions));
        self.rotations =
            tables.map(|[cos, sin]| Ok([upload(cos)?, upload(sin)?])).collect::<Result<_>>()?;
        Ok(())
    }
}

impl Sequence {
    pub fn slots(&self, positions: Range<usize>) -> impl Iterator<Item = i32> {
        positions.map(|at| self.pages[at / PAGE] * PAGE as i32 + (at % PAGE) as i32)
    }

    /// Its row of a page table of this `width`.
    pub fn pages(&self, width: usize) -> impl Iterator<Item = i32> {
        (0..width).map(|at| self.pages.get(at).copied().unwrap_or(-1))
    }
}
