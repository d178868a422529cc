//! Descriptors against a model that lists where every element is.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use fastrand::Rng;

use super::*;
use crate::DataType::{F16, F32, F64, S4, U8};

/// A small layout, which may overlap itself.
pub(crate) fn random(rng: &mut Rng, most_rank: usize, most_stride: usize) -> TensorDesc {
    let rank = rng.usize(..=most_rank);
    let dims: Vec<_> = (0..rank).map(|_| rng.usize(1..=3)).collect();
    let count = if rank > 0 && rng.u8(..3) == 0 { rng.usize(1..=2) } else { 0 };
    let blocks: Vec<_> = (0..count).map(|_| (rng.usize(..rank), rng.usize(2..=3))).collect();
    let padded = dims.iter().enumerate().map(|(dim, len)| {
        let block = blocks.iter().filter(|block| block.0 == dim).map(|block| block.1).product();
        (len + usize::from(rng.u8(..6) == 0)).next_multiple_of(block)
    });
    let padded: Vec<_> = padded.collect();
    let strides: Vec<_> = (0..rank).map(|_| rng.usize(..=most_stride)).collect();
    let dtype = [S4, U8, F16, F32][rng.usize(..4)];
    let desc = TensorDesc::blocked(dtype, &dims, &padded, &strides, &blocks).unwrap();
    desc.with_offset(rng.usize(..=most_stride / 2)).unwrap()
}

/// Each padded index and its place, found by walking through the tiles and the blocks in them.
pub(crate) fn model(desc: &TensorDesc) -> Vec<(Vec<usize>, usize)> {
    let (mut all, mut span) = (vec![(vec![0; desc.dims().len()], desc.offset())], 1);
    let mut covered = vec![1; desc.dims().len()];
    let mut repeat = |dim: usize, count: usize, worth: usize, stride: usize| {
        let moved = |(mut index, place): (Vec<usize>, usize), step: usize| {
            index[dim] += step * worth;
            (index, place + step * stride)
        };
        let copies =
            (0..count).flat_map(|step| all.iter().map(move |one| moved(one.clone(), step)));
        all = copies.collect();
    };
    for (dim, len) in desc.inner_blocks().rev() {
        repeat(dim, len, covered[dim], span);
        (covered[dim], span) = (covered[dim] * len, span * len);
    }
    for (dim, &worth) in covered.iter().enumerate() {
        repeat(dim, desc.padded_dims()[dim] / worth, worth, desc.strides()[dim]);
    }
    all.sort();
    all
}

#[test]
fn places_and_sizes_agree_with_the_model() {
    let mut rng = Rng::with_seed(1);
    for desc in (0..3000).map(|_| random(&mut rng, 4, 30)) {
        let all = model(&desc);
        assert!(all.iter().all(|(index, place)| desc.offset_of(index) == Some(*place)), "{desc:?}");
        assert_eq!(desc.offset_of(desc.padded_dims()).is_none(), !desc.dims().is_empty());

        let is_real = |index: &[usize]| index.iter().zip(desc.dims()).all(|(at, len)| at < len);
        assert_eq!(desc.elements(), all.iter().filter(|(index, _)| is_real(index)).count());
        let places: BTreeSet<_> = all.iter().map(|&(_, place)| place).collect();
        let bits = (places.last().unwrap() + 1) * desc.dtype().bits() as usize;
        assert_eq!(desc.storage_bytes(), bits.div_ceil(8), "{desc:?}");
        assert!(!desc.is_disjoint() || places.len() == all.len(), "{desc:?}");
        let in_order = all.iter().zip(desc.offset()..).all(|(&(_, place), next)| place == next);
        assert_eq!(desc.is_packed(), in_order && desc.is_plain(), "{desc:?}");
    }
}

#[test]
fn equality_hashing_and_the_model_agree() {
    let (mut rng, hasher) = (Rng::with_seed(2), RandomState::new());
    let mut descs: Vec<_> = (0..600).map(|_| random(&mut rng, 2, 2)).collect();
    descs.push(TensorDesc::ABSENT);
    let meaning = |desc: &TensorDesc| {
        let blocks: Vec<_> = desc.inner_blocks().collect();
        (desc.is_absent(), desc.dtype(), desc.dims().to_vec(), blocks, model(desc))
    };
    let all: Vec<_> =
        descs.iter().map(|desc| (desc, meaning(desc), hasher.hash_one(desc))).collect();
    let mut equal_with_other_strides = 0;
    for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
        assert_eq!((a.0 == b.0, a.2 == b.2), (a.1 == b.1, a.1 == b.1), "{:?} and {:?}", a.0, b.0);
        equal_with_other_strides += usize::from(a.0 == b.0 && a.0.strides() != b.0.strides());
    }
    assert!(equal_with_other_strides > 20);
}

#[test]
fn tags_give_the_strides_that_they_name() {
    let weights = TensorDesc::tagged(U8, &[20, 40, 3, 3], "OIhw4i16o4i").unwrap();
    assert_eq!(weights.padded_dims(), [32, 48, 3, 3]);
    assert_eq!(weights.strides(), [6912, 2304, 768, 256]);
    assert_eq!(weights.inner_blocks().collect::<Vec<_>>(), [(1, 4), (0, 16), (1, 4)]);
    assert_eq!((weights.elements(), weights.storage_bytes()), (7200, 13824));
    assert_eq!(weights.offset_of(&[17, 22, 0, 1]), Some(6912 + 2304 + 256 + 64 + 4 + 2));
    for (roles, positions) in [
        ("x", "a"),
        ("io", "ba"),
        ("ntc", "bac"),
        ("nhwc", "acdb"),
        ("nCdhw8c", "aBcde8b"),
        ("hwigo", "decab"),
        ("gOIdhw16i16o", "aBCdef16c16b"),
    ] {
        let dims =
            &[2, 3, 4, 5, 6, 7][..roles.chars().take_while(char::is_ascii_alphabetic).count()];
        let [a, b] = [roles, positions].map(|tag| TensorDesc::tagged(F32, dims, tag).unwrap());
        assert_eq!(a, b, "{roles}");
        assert!(a.is_disjoint());
    }
}

fn assert_refused(outcome: Result<TensorDesc>, cause: &str) {
    assert!(
        matches!(&outcome, Err(Error::InvalidArgument(text)) if text.contains(cause)),
        "{outcome:?} does not mention {cause:?}"
    );
}

#[test]
fn bad_layouts_are_refused() {
    for (tag, cause) in [
        ("", "name each of 2"),
        ("abc", "name each of 2"),
        ("aa", "name each of 2"),
        ("ac", "name each of 2"),
        ("é", "name each of 2"),
        ("ab4b", "capitals"),
        ("aB", "capitals"),
        ("aB4", "a length and a small letter"),
        ("aB4B", "a length and a small letter"),
        ("aB4bb", "a length and a small letter"),
        ("aB99999999999999999999b", "a length"),
        ("aB0b", "from 1 to 2^32"),
        ("AB65536a65536b", "from 1 to 2^32"),
        ("aB2b2b2b2b2b2b2b", "more than 6 blocks"),
    ] {
        assert_refused(TensorDesc::tagged(F32, &[4, 4], tag), cause);
    }
    let blocked =
        |len, padded, blocks: &[_]| TensorDesc::blocked(F32, &[len], &[padded], &[4], blocks);
    assert_refused(blocked(5, 4, &[]), "5 or more");
    assert_refused(blocked(5, 6, &[(0, 4)]), "multiple of 4");
    assert_refused(blocked(0, 4, &[]), "cannot be padded");
    assert_refused(blocked(4, 4, &[(1, 4)]), "on dimension 1");
    assert_refused(blocked(4, 4, &[(0, 1); 7]), "limit is 6");
    assert_refused(TensorDesc::packed(F32, &[1; 9]), "limit is 8");
}

#[test]
fn sizes_never_overflow() {
    let most = isize::MAX.cast_unsigned();
    let bytes = |desc: Result<TensorDesc>| desc.unwrap().storage_bytes();
    assert_eq!(bytes(TensorDesc::packed(S4, &[2 * most])), most);
    assert_eq!(bytes(TensorDesc::packed(S4, &[3, 3])), 5);
    assert_eq!(bytes(TensorDesc::packed(F64, &[usize::MAX, 0, usize::MAX])), 0);
    assert_eq!(bytes(TensorDesc::strided(F64, &[1, 2], &[usize::MAX, 1])), 16);
    for outcome in [
        TensorDesc::packed(S4, &[usize::MAX]),
        TensorDesc::packed(F16, &[most / 2 + 1]),
        TensorDesc::strided(U8, &[1 << 32, 1 << 32], &[0, 0]),
        TensorDesc::tagged(S4, &[usize::MAX - 1], "A16a"),
        TensorDesc::tagged(U8, &[most], "A2a"),
        TensorDesc::packed(U8, &[2]).and_then(|desc| desc.with_offset(usize::MAX)),
    ] {
        assert_refused(outcome, "too large");
    }
}

#[test]
fn absent_is_neither_a_scalar_nor_a_tensor_of_no_elements() {
    let absent = TensorDesc::default().with_offset(3).unwrap();
    assert_eq!(absent, TensorDesc::ABSENT);
    assert_eq!((absent.elements(), absent.storage_bytes(), absent.offset_of(&[])), (0, 0, None));
    for dims in [&[][..], &[0]] {
        let desc = TensorDesc::packed(U8, dims).unwrap();
        assert!(desc != absent && !desc.is_absent());
    }
}
