//! Attention: its workload, and its checks.

mod checks;
mod invariance;
mod reference;

use ferrotile::{Attention, AttentionBackward};

use crate::prelude::*;

pub(crate) const OPERATION: Operation = Operation {
    name: "attention",
    checks: |_| checks::all(),
    cover: checks::cover,
    benchmarks: &[],
};

/// The first tokens of a story, which is an endless run of normal random queries, keys and values.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    /// Its seed.
    pub story: u64,
    /// The unused keys before them.
    pub start: usize,
    /// How many there are.
    pub len: usize,
}

/// How sequences lie in the tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Each fills its part of a batch.
    Whole,
    /// Each has a start and an end, and its queries are its last tokens.
    Bounded,
    /// Likewise, but its queries are padded as its keys are.
    Padded,
    /// As `Bounded`, in shuffled pages of this size.
    Paged(usize),
    /// One follows another.
    Packed,
}

/// Either pass, with NaN in every unused key. Its inputs are q, k and v, then those that it has of the sinks, the
/// starts, the ends and the pages, and for the backward pass the output, the log-sum-exp and their gradients.
#[derive(Clone, Debug)]
pub struct Attended {
    /// The type of the heads.
    pub dtype: DataType,
    /// The batch.
    pub sequences: Vec<Sequence>,
    /// How it lies.
    pub form: Form,
    /// The queries and the keys that each sequence has room for, or that all have if they are packed.
    pub lens: [usize; 2],
    /// The heads of q and of k.
    pub heads: [usize; 2],
    /// D.
    pub width: usize,
    /// Whether a query sees no later key.
    pub causal: bool,
    /// The keys that it sees at most.
    pub window: Option<usize>,
    /// The cap on the scores.
    pub softcap: Option<f32>,
    /// Their scale, if it is not the default.
    pub scale: Option<f32>,
    /// The type of the sinks.
    pub sinks: Option<DataType>,
    /// Whether it is the backward pass.
    pub is_backward: bool,
}

impl Attended {
    /// A causal forward pass over so many whole `sequences`.
    pub fn new(
        dtype: DataType,
        sequences: usize,
        lens: [usize; 2],
        heads: [usize; 2],
        width: usize,
    ) -> Self {
        Self {
            dtype,
            sequences: Vec::from_iter((0..sequences as u64).map(|story| Sequence {
                story,
                start: 0,
                len: lens[1],
            })),
            form: Form::Whole,
            lens,
            heads,
            width,
            causal: true,
            window: None,
            softcap: None,
            scale: None,
            sinks: None,
            is_backward: false,
        }
    }

    /// With a sequence for each start and length, of a story of its own, and just the room for them.
    pub fn with(&self, form: Form, queries: usize, spans: &[[usize; 2]]) -> Self {
        let sequences =
            spans.iter().zip(0..).map(|(&[start, len], story)| Sequence { story, start, len });
        let ends = spans.iter().map(|[start, len]| start + len);
        let lens = match form {
            Form::Packed => [ends.sum::<usize>().max(queries); 2],
            Form::Paged(page) => [queries, ends.max().unwrap_or(0).next_multiple_of(page)],
            _ => [queries, ends.max().unwrap_or(0)],
        };
        Self { sequences: sequences.collect(), form, lens, ..self.clone() }
    }

    /// Its backward pass.
    pub fn backward(&self) -> Self {
        Self { is_backward: true, ..self.clone() }
    }

    /// The pages that the sequences have, one after another.
    fn pages(&self, size: usize) -> impl Iterator<Item = usize> {
        self.sequences.iter().map(move |it| (it.start + it.len).div_ceil(size))
    }

    /// Those of q for side 0, and of k for side 1.
    fn dims(&self, side: usize) -> Vec<usize> {
        let leading = match self.form {
            Form::Packed => vec![self.lens[0]],
            Form::Paged(size) if side == 1 => vec![self.pages(size).sum::<usize>() + 1, size],
            _ => vec![self.sequences.len(), self.lens[side]],
        };
        [leading, vec![self.heads[side], self.width]].concat()
    }

    /// The page that has this `index` in the sequence `at` a place. Page 0 is never used.
    fn page(&self, size: usize, at: usize, index: usize) -> usize {
        self.pages(size).skip(at).sum::<usize>() - index
    }

    /// For each token of the sequence `at` a place: its place among those of q if it is there, and among those of k.
    fn tokens(&self, at: usize) -> impl Iterator<Item = (Option<usize>, usize)> {
        let (Sequence { start, len, .. }, [queries, keys]) = (self.sequences[at], self.lens);
        let before = self.sequences[..at].iter().map(|it| it.len).sum::<usize>();
        (start..start + len).map(move |key| {
            let last = if self.form == Form::Padded { keys } else { start + len };
            let query = (key + queries).checked_sub(last).map(|query| at * queries + query);
            match self.form {
                Form::Packed => (Some(before + key), before + key),
                Form::Paged(size) => (query, self.page(size, at, key / size) * size + key % size),
                _ => (query, at * keys + key),
            }
        })
    }

    /// The starts, the ends and the pages, where it has them.
    fn lists(&self) -> Result<[Option<Array>; 3]> {
        let (all, count) = (&self.sequences, self.sequences.len());
        let list = |has_it: bool, dims: &[usize], word: &dyn Fn(usize) -> f64| {
            has_it.then(|| Array::from_fn(S32, dims, word)).transpose()
        };
        let end = |at: usize| match self.form {
            Form::Packed => all[..=at].iter().map(|it| it.len).sum(),
            _ => all[at].start + all[at].len,
        };
        let size = if let Form::Paged(size) = self.form { size } else { usize::MAX };
        let pages = self.lens[1] / size;
        let page = |at: usize| {
            if at % pages * size < end(at / pages) {
                self.page(size, at / pages, at % pages) as f64
            } else {
                -1.0
            }
        };
        Ok([
            list(all.iter().any(|it| it.start > 0), &[count], &|at| all[at].start as f64)?,
            list(self.form != Form::Whole, &[count], &|at| end(at) as f64)?,
            list(size < usize::MAX, &[count, pages], &page)?,
        ])
    }

    /// The position among its inputs of the ends.
    fn ends_at(&self) -> usize {
        3 + usize::from(self.sinks.is_some())
            + usize::from(self.sequences.iter().any(|it| it.start > 0))
    }
}

/// Gives either builder the options of `$case`, and the next tensors `$on` which it runs.
macro_rules! configured {
    ($case:ident, $on:ident, $builder:expr) => {{
        let mut it = $builder.causal($case.causal).pad_queries($case.form == Form::Padded);
        if let Some(keys) = $case.window {
            it = it.window(keys);
        }
        if let Some(cap) = $case.softcap {
            it = it.softcap(cap);
        }
        if let Some(scale) = $case.scale {
            it = it.scale(scale);
        }
        if $case.sinks.is_some() {
            it = it.sinks($on.input());
        }
        if $case.sequences.iter().any(|it| it.start > 0) {
            it = it.k_starts($on.input());
        }
        match $case.form {
            Form::Whole => it,
            Form::Packed => it.ends($on.input()),
            _ => it.k_ends($on.input()),
        }
    }};
}

impl Workload for Attended {
    fn inputs(&self) -> Result<Vec<Array>> {
        let nan = |side| Array::cycling(self.dtype, &self.dims(side), &[f64::NAN]);
        let mut inputs =
            vec![Array::normal(self.dtype, &self.dims(0), (0.0, 1.0), 1 << 20)?, nan(1)?, nan(1)?];
        for (at, Sequence { story, len, .. }) in self.sequences.iter().enumerate() {
            for (which, (mean, deviation)) in
                [(0.0, 2.0), (0.1, 1.0), (0.3, 1.0)].into_iter().enumerate()
            {
                let dims = [*len, self.heads[which.min(1)], self.width];
                let told =
                    Array::normal(self.dtype, &dims, (mean, deviation), 3 * story + which as u64)?;
                for (token, (query, key)) in self.tokens(at).enumerate() {
                    if let (Some(place), row) =
                        (if which == 0 { query } else { Some(key) }, told.row(token))
                    {
                        inputs[which].bytes[place * row.len()..][..row.len()].copy_from_slice(row);
                    }
                }
            }
        }
        inputs.extend(
            self.sinks
                .map(|dtype| Array::normal(dtype, &self.heads[..1], (2.0, 2.0), 7))
                .transpose()?,
        );
        inputs.extend(self.lists()?.into_iter().flatten());
        if self.is_backward {
            let forward = Self { is_backward: false, ..self.clone() };
            let (results, descs) = (reference::exact(&forward, &inputs)?, forward.outputs()?);
            for (exact, desc) in results.iter().zip(&descs) {
                inputs.push(Array::from_fn(desc.dtype(), desc.dims(), |at| exact[at].value)?);
            }
            for desc in descs {
                inputs.push(Array::normal(desc.dtype(), desc.dims(), (0.0, 1.0), 8)?);
            }
        }
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let [q, k] = [0, 1].map(|side| self.dims(side));
        let mut all = vec![(self.dtype, &q[..])];
        if self.is_backward {
            all.extend(
                [(self.dtype, &k[..]); 2]
                    .into_iter()
                    .chain(self.sinks.map(|dtype| (dtype, &self.heads[..1]))),
            );
        } else {
            all.push((F32, &q[..q.len() - 1]));
        }
        all.into_iter().map(|(dtype, dims)| Ok(TensorDesc::packed(dtype, dims)?)).collect()
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let heads = [(); 3].map(|()| on.input());
        if !self.is_backward {
            let [q, k, v] = heads;
            let attention =
                configured!(self, on, Attention::new(q, k, v, on.output()).lse(on.output()));
            return Ok(on.inputs.into_iter().fold(attention, Attention::pages).plan(device)?);
        }
        let [out, lse, dout, dlse] =
            [4, 3, 2, 1].map(|back| on.inputs[on.inputs.len() - back].clone());
        let backward =
            AttentionBackward::new(heads, [out, lse], dout, [(); 3].map(|()| on.output()));
        let backward = configured!(self, on, backward.dlse(dlse));
        Ok(on.outputs.into_iter().fold(backward, AttentionBackward::dsinks).plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        for (output, (exact, array)) in
            reference::exact(self, inputs)?.iter().zip(outputs).enumerate()
        {
            let grid = Grid::of(array.dtype)?;
            for (at, (exact, got)) in exact.iter().zip(array.values()?).enumerate() {
                let (value, slack) = (exact.value, exact.slack);
                ensure!(
                    identical(got, value) || (got - value).abs() <= slack + grid.ulp(value),
                    "element {at} of output {output} is {got:e}, not within {slack:e} of {value:e}"
                );
            }
        }
        Ok(())
    }

    /// NaN is sometimes right.
    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x77)
    }
}
