//! How unwritten bits spread through arithmetic.
//!
//! Every register bit has a shadow bit, set while its value is unspecified. A float or a
//! comparison is wholly unspecified if any bit of an input is. An integer operation is evaluated
//! again with the unspecified bits replaced by each of a few patterns, and the result bits that
//! change are unspecified. So selects, masks, shifts and permutes need no rules of their own, and
//! a bit that cannot matter raises no alarm.

use crate::isa::value::Signature;

/// Each probe has a pattern for each input.
pub const PROBES: [[u32; 4]; 6] = [
    [0; 4],
    [u32::MAX; 4],
    [u32::MAX, 0, u32::MAX, 0],
    [0, u32::MAX, 0, 0],
    [0x4b2a_5595, 0x42d9_3c6e, 0x9e37_79b9, 0],
    [!0x4b2a_5595, 0x6c8e_9cf5, 0x3d4d_51cb, 0],
];

pub fn is_probed(signature: &Signature) -> bool {
    signature.value.is_some_and(|ty| !ty.is_float())
}
