//! The scales, the bias and the residual.

use core::intrinsics::fmaf32;

use super::Finish;
use crate::tile::matrix::{Addend, ColumnTerms, Epilogue, RowTerms};

/// Two scales between this and its reciprocal have a normal product.
const MODEST: f32 = (1u64 << 60) as f32;

impl Epilogue for Finish {
    /// Adding -0 changes nothing.
    fn terms(self) -> (RowTerms, [ColumnTerms; 2], Addend) {
        (self.a_scale.or(1.0), [self.b_scale.or(1.0), self.bias.or(-0.0)], self.residual)
    }

    /// In an order that leaves f32's range only if the result does.
    fn finish(sum: f32, a: f32, [b, bias]: [f32; 2]) -> f32 {
        // Scales whose product leaves the range both go the same way, and so can go in turn.
        let (sum, scale) = if (a * b).is_normal() { (sum, a * b) } else { (sum * a, b) };
        fmaf32(sum, scale, bias)
    }

    fn is_extreme(scale: f32) -> bool {
        !(1.0 / MODEST..MODEST).contains(&scale.abs())
    }

    fn quickly(sum: f32, a: f32, [b, bias]: [f32; 2]) -> f32 {
        fmaf32(sum, a * b, bias)
    }
}
