//! Whether an operation's outputs share memory with its other tensors.

use arrayvec::ArrayVec;
use num_integer::gcd;

use super::Role;
use crate::types::desc::{MAX_BLOCKS, MAX_RANK};
use crate::{Error, Result, Tensor};

/// The general question is NP-hard. Views cut from one tensor settle it in a few steps for each
/// dimension, and whatever takes more than this many is taken to overlap.
const MAX_STEPS: u32 = 1 << 16;

/// Fails if an output overlaps another tensor, other than by being the input that it may replace.
/// Gives a bit for each role that does so.
pub(super) fn check(roles: &[Role<'_>]) -> Result<u64> {
    let given = || roles.iter().enumerate().filter_map(|(at, role)| Some((at, role, role.tensor?)));
    let mut in_place = 0;
    for (at, output, written) in given().filter(|(_, role, _)| role.is_written) {
        let bytes = written.bytes();
        for (_, other, tensor) in given().filter(|&(other, ..)| other != at) {
            let others = tensor.bytes();
            if bytes.start.max(others.start) >= bytes.end.min(others.end) {
                continue;
            }
            if output.in_place_of == Some(other.name) && is_same(written, tensor) {
                in_place |= 1 << at;
            } else if may_overlap(written, tensor) {
                return Err(refusal(output, other));
            }
        }
    }
    Ok(in_place)
}

#[cold]
fn refusal(output: &Role<'_>, other: &Role<'_>) -> Error {
    let (name, other) = (output.name, other.name);
    let or_in_place = output.in_place_of.map_or_else(String::new, |input| {
        format!(", or to work in place give it exactly {input}'s address, layout and element size")
    });
    Error::InvalidArgument(format!(
        "{name} overlaps {other}: give {name} memory of its own{or_in_place}"
    ))
}

/// The place of the first element, and the size of one, in half bytes.
fn halves(tensor: &Tensor<'_>) -> (u128, u128) {
    let size = u128::from(tensor.desc().dtype().bits() / 4);
    (2 * u128::from(tensor.base()) + size * tensor.desc().offset() as u128, size)
}

fn is_same(a: &Tensor<'_>, b: &Tensor<'_>) -> bool {
    halves(a) == halves(b) && a.desc().is_laid_out_as(b.desc())
}

/// Any multiple of `stride` from 0 to `most` times.
#[derive(Clone, Copy)]
struct Term {
    stride: u128,
    most: u128,
}

type Terms = ArrayVec<Term, { 2 * (MAX_RANK + MAX_BLOCKS + 1) }>;

/// A half byte is in both if steps forward from the start of `a`, and steps back from the end of
/// `b`, add up to the distance between those. Both tensors have elements.
fn may_overlap(a: &Tensor<'_>, b: &Tensor<'_>) -> bool {
    let mut terms = Terms::new();
    let [(a_start, _), (_, b_last)] = [a, b].map(|tensor| {
        let (start, size) = halves(tensor);
        let steps = tensor
            .desc()
            .long_digits()
            .map(|digit| Term { stride: size * digit.stride as u128, most: digit.len as u128 - 1 });
        let first = terms.len();
        terms.extend(
            steps.chain([Term { stride: 1, most: size - 1 }]).filter(|term| term.stride > 0),
        );
        (start, start + reach(&terms[first..]))
    });
    let Some(distance) = b_last.checked_sub(a_start) else { return false };

    // A term joins a finer one that leaves it no gap to step over.
    terms.sort_unstable_by_key(|term| term.stride);
    let mut merged = Terms::new();
    for term in terms {
        match merged.last_mut() {
            Some(finer)
                if term.stride <= finer.stride * (finer.most + 1)
                    && term.stride.is_multiple_of(finer.stride) =>
            {
                finer.most += term.most * (term.stride / finer.stride);
            }
            _ => merged.push(term),
        }
    }
    merged.reverse();
    may_sum_to(&merged, distance, &mut { MAX_STEPS })
}

fn reach(terms: &[Term]) -> u128 {
    terms.iter().map(|term| term.stride * term.most).sum()
}

/// `terms` has the longest stride first, so that few counts of it leave a sum the rest can make.
fn may_sum_to(terms: &[Term], sum: u128, steps: &mut u32) -> bool {
    let Some((first, rest)) = terms.split_first() else { return sum == 0 };
    let fewest = sum.saturating_sub(reach(rest)).div_ceil(first.stride);
    let most = first.most.min(sum / first.stride);
    // Between the even and the odd columns of a matrix many counts remain, but none changes what
    // is left over by the coarse strides' common divisor.
    if fewest < most
        && let Some((finest, coarse)) = terms.split_last()
        && let Some(divisor) = coarse.iter().map(|term| term.stride).reduce(gcd)
        && sum % divisor > finest.stride * finest.most
    {
        return false;
    }
    (fewest..=most).any(|count| {
        *steps = steps.saturating_sub(1);
        *steps == 0 || may_sum_to(rest, sum - count * first.stride, steps)
    })
}
