//! Vector comparisons.

use super::{Form, Table};
use crate::isa::float::{F16, is_class};
use crate::isa::value::{Function, Input};

const FLOAT: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER: [&str; 8] = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];

pub(super) fn define(t: &mut Table) {
    both(t, [0x10, 0x11], "class_f32", |a: f32, b: u32| is_class(a, f32::MIN_POSITIVE, b));
    both(t, [0x12, 0x13], "class_f64", |a: f64, b: u32| is_class(a, f64::MIN_POSITIVE, b));
    both(t, [0x14, 0x15], "class_f16", |a: F16, b: u32| is_class(a.0, F16::MIN_NORMAL, b));
    family(t, 0x20, "f16", &FLOAT, |a: F16| a.0);
    family(t, 0x40, "f32", &FLOAT, |a: f32| a);
    family(t, 0x60, "f64", &FLOAT, |a: f64| a);
    family(t, 0xa0, "i16", &INTEGER, |a: i16| a);
    family(t, 0xa8, "u16", &INTEGER, |a: u16| a);
    family(t, 0xc0, "i32", &INTEGER, |a: i32| a);
    family(t, 0xc8, "u32", &INTEGER, |a: u32| a);
    family(t, 0xe0, "i64", &INTEGER, |a: i64| a);
    family(t, 0xe8, "u64", &INTEGER, |a: u64| a);
}

fn both<I>(t: &mut Table, opcodes: [u16; 2], name: &str, function: impl Function<I> + Copy) {
    t.op(opcodes[0], &format!("cmp_{name}"), function);
    t.op(opcodes[1], &format!("cmpx_{name}"), function).form(Form::WritesExec);
}

/// A predicate's number has one bit for each outcome that it accepts: less, equal, greater and
/// unordered.
fn family<T: Input, K: PartialOrd>(
    t: &mut Table,
    first: u16,
    ty: &str,
    predicates: &[&str],
    key: impl Fn(T) -> K + Copy + Send + Sync + 'static,
) {
    for (number, predicate) in (0..).zip(predicates) {
        let [less, equal, greater, unordered] = [1, 2, 4, 8].map(|bit| number & bit != 0);
        let compare = move |a: T, b: T| {
            let (a, b) = (key(a), key(b));
            let (lt, eq, gt) = (a < b, a == b, a > b);
            less & lt | equal & eq | greater & gt | unordered & !(lt | eq | gt)
        };
        both(t, [first + number, first + number + 16], &format!("{predicate}_{ty}"), compare);
    }
}
