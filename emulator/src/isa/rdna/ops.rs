//! What RDNA's mnemonics mean: the operations that CDNA lacks or defines otherwise, and the names
//! under which it has the rest.

use std::collections::HashMap;

use super::Generation;
use super::dot::{self, Factor};
use super::opcodes::FLOAT_PREDICATES;
use crate::Processor;
use crate::isa::float::{F16, Float, add, fma, is_class, max, med3, min, mul, propagate, sub};
use crate::isa::ops::fp8::{OCP_BF8, OCP_FP8};
use crate::isa::ops::{
    Form, LaneFunction, ScalarForm, ScalarOp, VectorOp, cdna_op, over_lanes, scalar_op,
};
use crate::isa::value::{F16Pair, Function, Signature};

/// Parts of a mnemonic, and what they become, in this order, until the mnemonic is a known one.
#[rustfmt::skip]
const SCALAR_RENAMES: [(&str, &str); 12] = [
    ("_saveexec", ""), ("add_co_ci", "addc"), ("sub_co_ci", "subb"), ("_co_", "_"), ("_not1", "n2"), ("ctz", "ff1"),
    ("clz_i32_u", "flbit_i32_b"), ("cls", "flbit"), ("fmac", "fma"), ("fmamk", "fma"), ("fmaak", "fma"), ("_nc_", "_"),
];
#[rustfmt::skip]
const VECTOR_RENAMES: [(&str, &str); 20] = [
    ("v_pk_", "v_"), ("v_s_", "v_"), ("fmac", "fma"), ("fmamk", "fma"), ("fmaak", "fma"),
    ("dot2acc", "dot2"), ("_nc_", "_"), ("mad_co_", "mad_"), ("add_co_ci", "addc_co"), ("sub_co_ci", "subb_co"),
    ("subrev_co_ci", "subbrev_co"), ("dx9_zero", "legacy"), ("pk_rtz", "pkrtz"), ("nearest", "rpi"),
    ("cvt_floor", "cvt_flr"), ("clz_i32_u32", "ffbh_u32"), ("ctz_i32", "ffbl"), ("cls", "ffbh"), ("movrels", "mov"),
    ("movreld", "mov"),
];

type ScalarFunction = dyn Fn(u64, u64, u64) -> (u64, bool) + Send + Sync;

/// By mnemonic. The functions live as long as the tables that are built from them.
#[derive(Default)]
pub struct Meanings {
    scalar: HashMap<String, (Signature, &'static ScalarFunction)>,
    vector: HashMap<String, (Signature, &'static LaneFunction, Option<&'static LaneFunction>)>,
}

fn find<T: Copy>(table: &HashMap<String, T>, name: &str, renames: &[(&str, &str)]) -> T {
    let (mut name, mut renames) = (name.to_owned(), renames.iter());
    while !table.contains_key(&name) {
        let (from, to) = renames.next().unwrap_or_else(|| panic!("{name} has no meaning"));
        name = name.replace(from, to);
    }
    table[&name]
}

impl Meanings {
    pub fn new(generation: Generation) -> Self {
        use ScalarForm::{Binary, Compare, Immediate, Unary};
        let mut t = Self::default();
        for form in [Binary, Compare, Immediate, Unary] {
            for op in (0..128).filter_map(|opcode| scalar_op(form, opcode)) {
                t.scalar.insert(op.name.clone(), (op.signature, &*op.function));
            }
        }
        for op in (0..1024).filter_map(|opcode| cdna_op(Processor::Gfx950, opcode)) {
            let meaning = (op.signature, &*op.function, op.saturating.as_deref());
            t.vector.insert(op.name.clone(), meaning);
        }
        integers(&mut t);
        extremes(&mut t);
        scalar_floats(&mut t);
        dots(&mut t, generation);
        t
    }

    pub fn scalar(&self, name: &str, form: ScalarForm) -> ScalarOp {
        let name = format!("s_{name}");
        let (signature, function) = find(&self.scalar, &name, &SCALAR_RENAMES);
        ScalarOp { name, form, signature, function: Box::new(function) }
    }

    pub fn vector(&self, name: &str, form: Form) -> VectorOp {
        let name = format!("v_{name}");
        let (signature, function, saturating) = find(&self.vector, &name, &VECTOR_RENAMES);
        let saturating = saturating.map(|function| Box::new(function) as _);
        VectorOp { name, signature, form, function: Box::new(function), saturating }
    }

    fn s<I, F: Function<I>>(&mut self, name: &str, function: F) {
        let function = Box::new(move |a, b, c| function.call(|at, _| [a, b, c][at]));
        self.scalar.insert(format!("s_{name}"), (F::SIGNATURE, Box::leak(function)));
    }

    fn v<I, F: Function<I>>(&mut self, name: &str, function: F) {
        let meaning = (F::SIGNATURE, &*Box::leak(over_lanes(function)), None);
        self.vector.insert(format!("v_{name}"), meaning);
    }

    fn both<I>(&mut self, name: &str, function: impl Function<I> + Copy) {
        self.s(name, function);
        self.v(name, function);
    }
}

#[rustfmt::skip]
fn integers(t: &mut Meanings) {
    t.s("and_not0_b32", |a: u32, exec: u32| (!a & exec, !a & exec != 0));
    t.s("or_not0_b32", |a: u32, exec: u32| (!a | exec, !a | exec != 0));
    t.s("pack_hl_b32_b16", |a: u32, b: u32| b << 16 | a >> 16);
    t.s("add_u64", u64::wrapping_add);
    t.s("sub_u64", u64::wrapping_sub);
    t.s("mul_u64", u64::wrapping_mul);
    t.v("mov_b16", |a: u16| a);
    t.v("not_b16", |a: u16| !a);
    t.v("and_b16", |a: u16, b: u16| a & b);
    t.v("or_b16", |a: u16, b: u16| a | b);
    t.v("xor_b16", |a: u16, b: u16| a ^ b);
    t.v("cndmask_b16", |a: u16, b: u16, second: bool| if second { b } else { a });
    t.v("cvt_i32_i16", |a: i16| i32::from(a));
    t.v("cvt_u32_u16", |a: u16| u32::from(a));
    t.v("xor3_b32", |a: u32, b: u32, c: u32| a ^ b ^ c);
    t.v("maxmin_u32", |a: u32, b: u32, c: u32| a.max(b).min(c));
    t.v("minmax_u32", |a: u32, b: u32, c: u32| a.min(b).max(c));
    t.v("maxmin_i32", |a: i32, b: i32, c: i32| a.max(b).min(c));
    t.v("minmax_i32", |a: i32, b: i32, c: i32| a.min(b).max(c));
    // These take half a register where CDNA takes a whole one.
    for name in ["cmp_class_f16", "cmpx_class_f16"] {
        t.v(name, |a: F16, b: u16| is_class(a.0, F16::MIN_NORMAL, b.into()));
    }
    // The decoder picks the byte.
    for byte in 1..4 {
        t.v(&format!("cvt_f32_ubyte{byte}"), |a: u32| f32::from(a as u8));
    }
    t.v("cvt_pk_f32_fp8", |a: u16| OCP_FP8.widen_pair(a.into()));
    t.v("cvt_pk_f32_bf8", |a: u16| OCP_BF8.widen_pair(a.into()));
}

/// To the `num` operations, a signalling NaN is like any other.
#[inline(always)]
fn quieted<T: Float>(value: T) -> T {
    if value.is_nan() { value.quiet() } else { value }
}

#[inline(always)]
fn min_num<T: Float>(a: T, b: T) -> T {
    min(quieted(a), quieted(b))
}

#[inline(always)]
fn max_num<T: Float>(a: T, b: T) -> T {
    max(quieted(a), quieted(b))
}

/// Any NaN wins, and a signalling one first.
#[inline(always)]
fn unless_nan<T: Float>(a: T, b: T, extreme: T) -> T {
    let nan = if a.is_nan() { a } else { b };
    if nan.is_nan() & !extreme.is_nan() { nan } else { extreme }
}

#[inline(always)]
fn minimum<T: Float>(a: T, b: T) -> T {
    unless_nan(a, b, min(a, b))
}

#[inline(always)]
fn maximum<T: Float>(a: T, b: T) -> T {
    unless_nan(a, b, max(a, b))
}

#[rustfmt::skip]
fn extremes(t: &mut Meanings) {
    macro_rules! two {
        ($($name:ident)*) => {$(
            t.both(concat!(stringify!($name), "_f32"), $name::<f32>);
            t.both(concat!(stringify!($name), "_f16"), |a: F16, b: F16| F16($name(a.0, b.0)));
            t.v(concat!(stringify!($name), "_f64"), $name::<f64>);
        )*};
    }
    macro_rules! three {
        ($($name:literal: $first:ident $second:ident,)*) => {$(
            t.v(concat!($name, "_f32"), |a: f32, b: f32, c: f32| $second($first(a, b), c));
            t.v(concat!($name, "_f16"), |a: F16, b: F16, c: F16| F16($second($first(a.0, b.0), c.0)));
        )*};
    }
    two!(min_num max_num minimum maximum);
    three! {
        "minmax": min max, "maxmin": max min,
        "min3_num": min_num min_num, "max3_num": max_num max_num,
        "minmax_num": min_num max_num, "maxmin_num": max_num min_num,
        "minimum3": minimum minimum, "maximum3": maximum maximum,
        "minimummaximum": minimum maximum, "maximumminimum": maximum minimum,
    }
    t.v("med3_num_f32", |a: f32, b: f32, c: f32| med3(quieted(a), quieted(b), quieted(c)));
    t.v("med3_num_f16", |a: F16, b: F16, c: F16| F16(med3(quieted(a.0), quieted(b.0), quieted(c.0))));
}

#[rustfmt::skip]
fn scalar_floats(t: &mut Meanings) {
    for (name, function) in [("add", add as fn(f32, f32) -> f32), ("sub", sub), ("mul", mul)] {
        t.s(&format!("{name}_f32"), function);
        t.s(&format!("{name}_f16"), move |a: F16, b: F16| F16(function(a.0, b.0)));
    }
    for (name, round) in [("ceil", f32::ceil as fn(f32) -> f32), ("floor", f32::floor), ("trunc", f32::trunc), ("rndne", f32::round_ties_even)] {
        t.s(&format!("{name}_f32"), move |a: f32| propagate(round(a), [a]));
        t.s(&format!("{name}_f16"), move |a: F16| F16(propagate(round(a.0), [a.0])));
    }
    // A predicate's number has a bit for each outcome that it accepts.
    for (number, name) in (1..).zip(FLOAT_PREDICATES.split(' ')) {
        let holds = move |a: f32, b: f32| number >> a.partial_cmp(&b).map_or(3, |order| order as i32 + 1) & 1 != 0;
        t.s(&format!("cmp_{name}_f32"), holds);
        t.s(&format!("cmp_{name}_f16"), move |a: F16, b: F16| holds(a.0, b.0));
    }
    t.s("fma_f32", fma::<f32>);
    t.s("fma_f16", |a: F16, b: F16, c: F16| F16::fma(a.0, b.0, c.0));
    t.s("cvt_f32_i32", |a: i32| a as f32);
    t.s("cvt_f32_u32", |a: u32| a as f32);
    t.s("cvt_i32_f32", |a: f32| a as i32);
    t.s("cvt_u32_f32", |a: f32| a as u32);
    t.s("cvt_f16_f32", F16);
    t.s("cvt_f32_f16", |a: F16| quieted(a.0));
    t.s("cvt_hi_f32_f16", |a: F16Pair| quieted(a.1));
    t.s("cvt_pk_rtz_f16_f32", |a: f32, b: f32| F16::toward_zero(b) << 16 | F16::toward_zero(a));
}

fn dots(t: &mut Meanings, generation: Generation) {
    let dot = move |a: [Factor; 2], b: [Factor; 2], sum: f32| match generation {
        Generation::Rdna3 => dot::rdna3(sum, [a[0] * b[0], a[1] * b[1]]),
        Generation::Rdna4 => dot::rdna4(sum, [[a[0] * b[0], a[1] * b[1]]]),
    };
    t.v("dot2_f32_f16", move |a: F16Pair, b: F16Pair, sum: f32| {
        dot([a.0, a.1].map(Factor::f16), [b.0, b.1].map(Factor::f16), sum)
    });
    let halves = move |word: u32| [word, word >> 16].map(|bits| Factor::bf16(bits, generation));
    t.v("dot2_f32_bf16", move |a: u32, b: u32, sum: f32| dot(halves(a), halves(b), sum));
    // The last input has a bit for each factor that is signed.
    t.v("dot4_i32_iu8", |a: u32, b: u32, sum: i32, signed: u32| {
        let byte = |word: u32, at: u32, side: u32| match (word >> at) as u8 {
            byte if signed & side != 0 => i32::from(byte as i8),
            byte => byte.into(),
        };
        [0, 8, 16, 24]
            .map(|at| byte(a, at, 1) * byte(b, at, 2))
            .into_iter()
            .fold(sum, i32::wrapping_add)
    });
}
