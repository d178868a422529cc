//! A sum along K as the sum of two halves, so that two workgroups can share it and get the same bits
//! as one. Each half is summed as a whole K would be.

use core::ops::Range;

use crate::arch::Quads;

/// `sums` plus the `other` half's, which it gives by the quad.
#[inline(always)]
pub fn added<const Q: usize>(mut sums: Quads<Q>, other: impl Fn(usize) -> [u32; 4]) -> Quads<Q> {
    /// The quads whose loads are in flight together.
    const BATCH: usize = 16;

    let mut batch = [[0; 4]; BATCH];
    repeat!(quad in Q => {
        if quad.is_multiple_of(BATCH) {
            repeat!(at in BATCH.min(Q - quad) => batch[at] = other(quad + at));
        }
        let other = batch[quad % BATCH];
        repeat!(at in 4 => sums[quad][at] = (f32::from_bits(sums[quad][at]) + f32::from_bits(other[at])).to_bits());
    });
    sums
}

/// The `sum` of these `tiles`, in halves if `midway` lies inside them. The first's sums wait in
/// memory, unless the kernel `has_registers` for them.
#[cfg(processor = "sm_90")]
#[inline(always)]
pub fn in_turn<const Q: usize>(
    tiles: Range<u32>,
    midway: u32,
    has_registers: bool,
    mut sum: impl FnMut(Range<u32>) -> Quads<Q>,
) -> Quads<Q> {
    // SAFETY: a kernel sums in one place, and the first half comes before the second.
    let stash = if has_registers { None } else { Some(unsafe { crate::arch::Stash::<Q>::new() }) };
    let mut held = crate::arch::matrix::unset::<Q>();
    let mut part = tiles.start..if midway > tiles.start { midway } else { tiles.end };
    loop {
        let sums = sum(part.clone());
        if part.start > tiles.start {
            return added(
                sums,
                #[inline(always)]
                move |quad| if let Some(stash) = stash { stash.get(quad) } else { held[quad] },
            );
        }
        if part.end == tiles.end {
            return sums;
        }
        match stash {
            Some(stash) => stash.put(sums),
            None => held = sums,
        }
        part = part.end..tiles.end;
    }
}

/// The `sum` of these `tiles`. Only a GPU with clusters has halves, and the others have [parts](super::parts).
#[cfg(not(processor = "sm_90"))]
#[inline(always)]
pub fn in_turn<const Q: usize>(
    tiles: Range<u32>,
    _midway: u32,
    _has_registers: bool,
    sum: impl FnOnce(Range<u32>) -> Quads<Q>,
) -> Quads<Q> {
    sum(tiles)
}
