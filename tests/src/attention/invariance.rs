//! A token has the same bits however it is computed.

use std::collections::HashMap;

use super::Form::{Bounded, Packed, Padded, Paged, Whole};
use super::{Attended, Sequence};
use crate::prelude::*;

/// Which input, the token's position, the element among its heads, and what replaces that.
type Edit = (usize, usize, usize, f64);

/// Runs `cases` with every sequence telling one story, which has these `edits` of k and v. It fails if a token gets two
/// results or none gets compared. All NaNs are one result.
fn ensure_invariant(device: &Device, cases: &[Attended], edits: &[Edit]) -> Result<()> {
    let (mut known, mut compared) = (HashMap::<_, Vec<f64>>::new(), 0);
    for case in cases {
        let sequences =
            Vec::from_iter(case.sequences.iter().map(|&it| Sequence { story: 0, ..it }));
        let case = Attended { sequences, ..case.clone() };
        let tokens = || (0..case.sequences.len()).flat_map(|at| case.tokens(at).enumerate());
        let mut inputs = case.inputs()?;
        for (position, (_, key)) in tokens() {
            for &(input, _, element, value) in edits.iter().filter(|edit| edit.1 == position) {
                inputs[input].set(key * case.heads[1] * case.width + element, &[value])?;
            }
        }
        let outputs = solve(device, &case, &inputs)?;
        let values = [(outputs[0].values()?, case.width), (outputs[1].values()?, 1)];
        for (position, place) in
            tokens().filter_map(|(position, (query, _))| Some((position, query?)))
        {
            let own = values.iter().flat_map(|(all, width)| {
                &all[place * case.heads[0] * width..][..case.heads[0] * width]
            });
            if let Some(earlier) = known.insert(position, own.copied().collect()) {
                let other =
                    earlier.iter().zip(&known[&position]).find(|(a, b)| !identical(**a, **b));
                ensure!(other.is_none(), "token {position} has both of {other:?} after {case:?}");
                compared += 1;
            }
        }
    }
    ensure!(compared >= cases.len(), "only {compared} tokens were compared");
    Ok(())
}

/// The last `queries` of each of so many tokens, among so many empty sequences that workgroups share no chunks.
fn crowded(base: &Attended, queries: usize, lens: &[usize]) -> Attended {
    let spans = lens.iter().flat_map(|&len| {
        [[0, len]].into_iter().chain(std::iter::repeat_n([0, 0], 700 / lens.len()))
    });
    base.with(Paged(64), queries, &Vec::from_iter(spans))
}

/// A prefill of `len` tokens, and each other way to some of them.
pub(super) fn ways(device: &Device, base: &Attended, len: usize) -> Result<()> {
    let lens = [1, 2, 63, 64, 65, 128, 255, 256, 257, len - 3, len - 2, len - 1, len];
    let decoded = |form, start| base.with(form, 1, &lens.map(|len| [start, len]));
    ensure_invariant(
        device,
        &[
            base.with(Packed, 0, &[[0, 3], [0, len], [0, 70]]),
            base.with(Whole, 40, &[[0, len - 9]]),
            base.with(Bounded, 75, &[[11, 70], [0, 280]]),
            base.with(Padded, 90, &[[0, 21], [5, 85]]),
            base.with(Paged(16), 3, &[[0, len - 20], [0, 2]]),
            decoded(Bounded, 0),
            decoded(Paged(7), 3),
            decoded(Paged(128), 0),
        ],
        &[],
    )
}

/// Chunks of every length, joined by one workgroup and by many.
pub(super) fn long(device: &Device, base: &Attended) -> Result<()> {
    let lens = [1025, 4096, 6200];
    ensure_invariant(
        device,
        &[crowded(base, 1, &lens), base.with(Bounded, 2, &lens.map(|len| [1, len]))],
        &[],
    )
}

/// Infinities and NaNs where the bands of the last 10 of `len` queries end and start, and one that all of them see.
/// Each of v's has an element of the heads to itself, so that it hides no other.
fn faults(base: &Attended, len: usize) -> Vec<Edit> {
    let (elements, values) =
        (base.heads[1] * base.width, [f64::INFINITY, f64::NAN, -f64::INFINITY]);
    let first = base.window.map(|window| len - 9 - window);
    let starts = first.into_iter().flat_map(|first| [first - 1, first + 1, first + 4, first + 6]);
    let in_v = [len - 11, len - 8, len - 6, len - 5, len - 2].into_iter().chain(starts);
    let in_k = [(len - 1, f64::NAN), (len - 2, f64::INFINITY)]
        .into_iter()
        .chain(first.map(|first| (first, f64::NAN)));
    (in_v
        .enumerate()
        .map(|(at, position)| (2, position, elements - 1 - at * (elements / 9), values[at % 3])))
    .chain(in_k.map(|(position, value)| (1, position, 0, value)))
    .collect()
}

/// Each of the last 12 of `len` tokens decoded alone, and then in the `prefills`, with [`faults`].
fn ensure_masked(
    device: &Device,
    base: &Attended,
    len: usize,
    prefills: &[Attended],
) -> Result<()> {
    let decoded = base.with(Bounded, 1, &Vec::from_iter((len - 11..=len).map(|len| [0, len])));
    ensure_invariant(device, &[&[decoded], prefills].concat(), &faults(base, len))
}

/// An infinity or a NaN reaches only queries that see it, in one chunk and in two that workgroups share.
pub(super) fn non_finite(device: &Device, base: &Attended) -> Result<()> {
    let short = Attended { window: base.window.map(|_| 5), ..base.clone() };
    ensure_masked(
        device,
        &short,
        17,
        &[short.with(Packed, 0, &[[0, 3], [0, 17]]), short.with(Padded, 20, &[[2, 17], [0, 20]])],
    )?;
    ensure_masked(device, base, 261, &[base.with(Bounded, 10, &[[3, 261]])])
}

/// Likewise where one workgroup joins the chunks: in many tiles of one sequence, or in a few among many.
pub(super) fn non_finite_unsplit(device: &Device, base: &Attended) -> Result<()> {
    let prefill = match base.window {
        Some(_) => base.with(Packed, 0, &[[0, 261]]),
        None => crowded(base, 10, &[261, 258, 200]),
    };
    ensure_masked(device, base, 261, &[prefill])
}
