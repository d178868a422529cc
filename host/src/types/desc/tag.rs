//! oneDNN's format tags, such as `nChw16c`.

use arrayvec::ArrayVec;

use super::{MAX_BLOCKS, MAX_RANK};
use crate::{Error, Result};

const POSITIONS: &str = "abcdefgh";
/// Time, groups, outputs, batch, inputs, channels, depth, height, width and a lone dimension.
const ROLES: &str = "tgonicdhwx";

pub(super) struct Tag {
    /// The dimensions, outermost first.
    pub(super) order: ArrayVec<usize, MAX_RANK>,
    pub(super) blocks: ArrayVec<(usize, usize), MAX_BLOCKS>,
}

/// `rank` is at most [`MAX_RANK`].
pub(super) fn parse(tag: &str, rank: usize) -> Result<Tag> {
    let wrong = |why: &str| {
        Error::InvalidArgument(format!(
            "the format tag {tag:?} {why}; tags for 4 dimensions look like nhwc, acdb or nChw16c"
        ))
    };
    let (outer, mut rest) =
        tag.split_at(tag.find(|c: char| c.is_ascii_digit()).unwrap_or(tag.len()));
    let names = names(outer, rank).ok_or_else(|| {
        wrong(&format!(
            "must name each of {rank} dimensions once, from {POSITIONS} or from {ROLES}"
        ))
    })?;
    let dim = |letter: char| names.iter().position(|&name| name == letter);
    let order: ArrayVec<_, MAX_RANK> =
        outer.chars().filter_map(|letter| dim(letter.to_ascii_lowercase())).collect();

    let mut blocks = ArrayVec::new();
    while !rest.is_empty() {
        let (len, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let mut after = after.chars();
        let block = after.next().and_then(dim).zip(len.parse().ok());
        let block =
            block.ok_or_else(|| wrong("must give each block a length and a small letter"))?;
        blocks.try_push(block).map_err(|_| wrong(&format!("has more than {MAX_BLOCKS} blocks")))?;
        rest = after.as_str();
    }
    let is_blocked = |dim: usize| blocks.iter().any(|&(blocked, _)| blocked == dim);
    if outer.chars().zip(&order).any(|(letter, &dim)| letter.is_uppercase() != is_blocked(dim)) {
        return Err(wrong("must have capitals for exactly the dimensions that have blocks"));
    }
    Ok(Tag { order, blocks })
}

/// The letter of each dimension, if `outer` has `rank` different letters of one alphabet.
fn names(outer: &str, rank: usize) -> Option<ArrayVec<char, MAX_RANK>> {
    let is_used = |name: &char| outer.chars().any(|letter| letter.eq_ignore_ascii_case(name));
    let used = |alphabet: &'static str| alphabet.chars().filter(is_used);
    [&POSITIONS[..rank], ROLES]
        .into_iter()
        .find(|alphabet| outer.len() == rank && used(alphabet).count() == rank)
        .map(|alphabet| used(alphabet).collect())
}
