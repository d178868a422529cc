//! A token has the same bits however it is computed.

use std::collections::HashMap;

use super::Form::{Bounded, Packed, Padded, Paged, Whole};
use super::{Attended, Sequence};
use crate::prelude::*;

/// Runs `cases` with every sequence telling one story, and fails if a token gets two results or none gets compared.
fn ensure_invariant(device: &Device, cases: &[Attended]) -> Result<()> {
    let (mut known, mut compared) = (HashMap::new(), 0);
    for case in cases {
        let sequences =
            Vec::from_iter(case.sequences.iter().map(|&it| Sequence { story: 0, ..it }));
        let case = Attended { sequences, ..case.clone() };
        let outputs = solve(device, &case, &case.inputs()?)?;
        let tokens = (0..case.sequences.len()).flat_map(|at| case.tokens(at).enumerate());
        for (position, place) in
            tokens.filter_map(|(position, (query, _))| Some((position, query?)))
        {
            let [out, lse] = [(0, 2 * case.width), (1, 4)].map(|(at, size)| {
                outputs[at].bytes[place * case.heads[0] * size..][..case.heads[0] * size].to_vec()
            });
            if let Some(earlier) = known.insert(position, (out, lse)) {
                ensure!(earlier == known[&position], "token {position} has other bits in {case:?}");
                compared += 1;
            }
        }
    }
    ensure!(compared >= cases.len(), "only {compared} tokens were compared");
    Ok(())
}

/// Decodes the last of each of so many tokens, among so many empty sequences that workgroups share no chunks.
fn crowded(base: &Attended, lens: &[usize]) -> Attended {
    let spans = lens.iter().map(|&len| [0, len]).chain([[0, 0]; 700]);
    base.with(Paged(64), 1, &Vec::from_iter(spans))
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
    )
}

/// Chunks of every length, joined by one workgroup and by many.
pub(super) fn long(device: &Device, base: &Attended) -> Result<()> {
    let lens = [1025, 4096, 6200];
    ensure_invariant(
        device,
        &[crowded(base, &lens), base.with(Bounded, 2, &lens.map(|len| [1, len]))],
    )
}
