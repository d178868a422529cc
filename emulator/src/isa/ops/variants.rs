//! Where the operations of gfx90a and gfx950 differ from gfx942's.

use std::sync::LazyLock;

use super::convert::pack;
use super::fp8::{OCP_BF8, OCP_FP8};
use super::{Form, Table, VOP1, VOP2, VOP3P, VectorOp, convert, vector_op};
use crate::Processor;
use crate::isa::float::{F16, add, flush, fma, max, min, mul, propagate};
use crate::isa::value::F16Pair;

/// A CDNA processor's operation, by its opcode in VOP3's numbering.
pub fn cdna_op(processor: Processor, opcode: u16) -> Option<&'static VectorOp> {
    /// `v_mov_b64`, `v_lshl_add_u64` and the conversions of 8-bit floats.
    const NOT_IN_GFX90A: [u16; 8] =
        [VOP1 + 56, 520, VOP1 + 84, VOP1 + 85, VOP1 + 86, VOP1 + 87, 674, 675];
    static GFX90A: LazyLock<Table> = LazyLock::new(gfx90a);
    static GFX950: LazyLock<Table> = LazyLock::new(gfx950);
    let own = match processor {
        Processor::Gfx90a if NOT_IN_GFX90A.contains(&opcode) => return None,
        Processor::Gfx90a => GFX90A.0.get(&opcode),
        Processor::Gfx950 => GFX950.0.get(&opcode),
        _ => None,
    };
    own.or_else(|| vector_op(opcode))
}

/// Rounds twice, and flushes denormals in every mode.
#[inline(always)]
fn mad(a: f32, b: f32, c: f32) -> f32 {
    flush(add(flush(mul(flush(a), flush(b))), flush(c)))
}

#[inline(always)]
fn flushing_dot(a: F16Pair, b: F16Pair, sum: f32) -> f32 {
    let normal = |x: f32| if x.abs() < F16::MIN_NORMAL { 0f32.copysign(x) } else { x };
    flush(fma(normal(a.1), normal(b.1), fma(normal(a.0), normal(b.0), flush(sum))))
}

fn gfx90a() -> Table {
    let mut t = Table::default();
    t.op(VOP2 + 22, "mac_f32", mad).form(Form::Accumulate);
    t.op(VOP2 + 23, "madmk_f32", mad).form(Form::Literal(1));
    t.op(VOP2 + 24, "madak_f32", mad).form(Form::Literal(2));
    t.op(449, "mad_f32", mad);
    t.op(VOP2 + 55, "dot2c_f32_f16", flushing_dot).form(Form::Accumulate);
    t.op(VOP3P + 35, "dot2_f32_f16", flushing_dot).form(Form::Dot);
    t
}

/// Bit `4a + 2b + c` of the table is the result for those bits of the inputs.
#[inline(always)]
fn look_up(a: u32, b: u32, c: u32, table: u32) -> u32 {
    let row = |index: u32| (table >> index & 1).wrapping_neg();
    let pick = |by: u32, clear: u32, set: u32| clear & !by | set & by;
    let half = |at: u32| pick(b, pick(c, row(at), row(at + 1)), pick(c, row(at + 2), row(at + 3)));
    pick(a, half(0), half(4))
}

/// The one of three that `choose` prefers, unless any is a NaN.
#[inline(always)]
fn extreme(choose: impl Fn(f32, f32) -> f32, [a, b, c]: [f32; 3]) -> f32 {
    let has_nan = a.is_nan() | b.is_nan() | c.is_nan();
    propagate(if has_nan { f32::NAN } else { choose(choose(a, b), c) }, [a, b, c])
}

#[inline(always)]
fn shifted_bytes<const LEAST: i32>(a: i32, b: i32, by: u32) -> u16 {
    u16::from_le_bytes([a, b].map(|value| (value >> (by % 32)).clamp(LEAST, LEAST + 255) as u8))
}

/// Rounds to nearest even.
#[inline(always)]
fn to_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { bits >> 16 | 0x40 } else { (bits + 0x7fff + (bits >> 16 & 1)) >> 16 }
}

#[rustfmt::skip]
fn gfx950() -> Table {
    let mut t = Table::default();
    convert::eight_bit_floats(&mut t, || OCP_FP8, || OCP_BF8);
    t.op(VOP1 + 91, "cvt_f32_bf16", |a: u16| f32::from_bits(u32::from(a) << 16));
    t.op(615, "cvt_pk_f16_f32", |a: f32, b: f32| pack(F16(a).to_bits(), F16(b).to_bits()));
    t.op(616, "cvt_pk_bf16_f32", |a: f32, b: f32| pack(to_bf16(a), to_bf16(b)));
    t.op(563, "bitop3_b16", |a: u16, b: u16, c: u16, table: u32| look_up(a.into(), b.into(), c.into(), table) as u16).form(Form::Truth);
    t.op(564, "bitop3_b32", look_up).form(Form::Truth);
    t.op(613, "ashr_pk_i8_i32", shifted_bytes::<-128>).form(Form::Halves);
    t.op(614, "ashr_pk_u8_i32", shifted_bytes::<0>).form(Form::Halves);
    t.op(680, "minimum3_f32", |a: f32, b: f32, c: f32| extreme(min, [a, b, c]));
    t.op(681, "maximum3_f32", |a: f32, b: f32, c: f32| extreme(max, [a, b, c]));
    t.op(VOP3P + 27, "pk_minimum3_f16", |a: F16, b: F16, c: F16| F16(extreme(min, [a.0, b.0, c.0])));
    t.op(VOP3P + 28, "pk_maximum3_f16", |a: F16, b: F16, c: F16| F16(extreme(max, [a.0, b.0, c.0])));
    t
}
