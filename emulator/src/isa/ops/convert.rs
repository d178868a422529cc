//! Vector conversions. Like Rust's casts, those to integers truncate, saturate and take NaN to 0.

use super::fp8::{BF8, FP8, Format};
use super::{Form, Table, VOP1};
use crate::isa::float::{F16, propagate};

#[inline(always)]
pub(super) fn pack(low: u32, high: u32) -> u32 {
    high << 16 | low & 0xffff
}

#[rustfmt::skip]
pub(super) fn define(t: &mut Table) {
    t.op(VOP1 + 3, "cvt_i32_f64", |a: f64| a as i32);
    t.op(VOP1 + 4, "cvt_f64_i32", |a: i32| f64::from(a));
    t.op(VOP1 + 5, "cvt_f32_i32", |a: i32| a as f32);
    t.op(VOP1 + 6, "cvt_f32_u32", |a: u32| a as f32);
    t.op(VOP1 + 7, "cvt_u32_f32", |a: f32| a as u32);
    t.op(VOP1 + 8, "cvt_i32_f32", |a: f32| a as i32);
    t.op(VOP1 + 10, "cvt_f16_f32", F16);
    t.op(VOP1 + 11, "cvt_f32_f16", |a: F16| propagate(a.0, [a.0]));
    t.op(VOP1 + 12, "cvt_rpi_i32_f32", |a: f32| (a + 0.5).floor() as i32);
    t.op(VOP1 + 13, "cvt_flr_i32_f32", |a: f32| a.floor() as i32);
    t.op(VOP1 + 15, "cvt_f32_f64", |a: f64| a as f32);
    t.op(VOP1 + 16, "cvt_f64_f32", |a: f32| f64::from(a));
    for byte in 0..4 {
        let name = format!("cvt_f32_ubyte{byte}");
        t.op(VOP1 + 17 + byte, &name, move |a: u32| f32::from((a >> (8 * byte)) as u8));
    }
    t.op(VOP1 + 21, "cvt_u32_f64", |a: f64| a as u32);
    t.op(VOP1 + 22, "cvt_f64_u32", |a: u32| f64::from(a));
    t.op(VOP1 + 57, "cvt_f16_u16", |a: u16| F16(a.into()));
    t.op(VOP1 + 58, "cvt_f16_i16", |a: i16| F16(a.into()));
    t.op(VOP1 + 59, "cvt_u16_f16", |a: F16| a.0 as u16);
    t.op(VOP1 + 60, "cvt_i16_f16", |a: F16| a.0 as i16);
    t.op(VOP1 + 79, "sat_pk_u8_i16", |a: u32| ((a as i32 >> 16).clamp(0, 255) << 8) as u16 | (a as i16).clamp(0, 255) as u16);
    // The one conversion to an integer that follows the rounding mode.
    t.op(477, "cvt_pk_u8_f32", |a: f32, byte: u32, old: u32| {
        let shift = byte % 4 * 8;
        old & !(0xff << shift) | u32::from(a.round_ties_even() as u8) << shift
    });
    t.op(662, "cvt_pkrtz_f16_f32", |a: f32, b: f32| pack(F16::toward_zero(a), F16::toward_zero(b)));
    t.op(663, "cvt_pk_u16_u32", |a: u32, b: u32| pack(a.min(0xffff), b.min(0xffff)));
    t.op(664, "cvt_pk_i16_i32", |a: i32, b: i32| pack(a.clamp(-32768, 32767) as u32, b.clamp(-32768, 32767) as u32));
    t.op(672, "pack_b32_f16", |a: F16, b: F16| pack(a.to_bits(), b.to_bits())).form(Form::Halves);
    eight_bit_floats(t, || FP8, || BF8);
}

/// The formats come from closures, since the loops vectorise only where they are constants.
#[rustfmt::skip]
pub(super) fn eight_bit_floats(
    t: &mut Table,
    fp8: impl Fn() -> Format + Copy + Send + Sync + 'static,
    bf8: impl Fn() -> Format + Copy + Send + Sync + 'static,
) {
    t.op(VOP1 + 84, "cvt_f32_fp8", move |a: u32| fp8().widen(a)).form(Form::Unpack);
    t.op(VOP1 + 85, "cvt_f32_bf8", move |a: u32| bf8().widen(a)).form(Form::Unpack);
    t.op(VOP1 + 86, "cvt_pk_f32_fp8", move |a: u32| fp8().widen_pair(a)).form(Form::Unpack);
    t.op(VOP1 + 87, "cvt_pk_f32_bf8", move |a: u32| bf8().widen_pair(a)).form(Form::Unpack);
    t.op(674, "cvt_pk_fp8_f32", move |a: f32, b: f32| fp8().narrow_pair(a, b)).form(Form::Halves);
    t.op(675, "cvt_pk_bf8_f32", move |a: f32, b: f32| bf8().narrow_pair(a, b)).form(Form::Halves);
}
