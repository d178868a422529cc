//! What operations that quantise agree on: the types of codes and scales, and Q.

use ferrotile_device::scale::{ScaleRule, Scaler};

use crate::types::error::require;
use crate::{DataType, Result};

/// A type of code, and the way to its scales.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coding {
    pub(crate) dtype: DataType,
    /// Q, a positive value of that type.
    pub(crate) max: f32,
    pub(crate) scaler: Scaler,
}

/// Whether values can be quantised to `dtype`.
pub(crate) fn is_code(dtype: DataType) -> bool {
    dtype == DataType::S8 || dtype.small_float().is_some()
}

impl Coding {
    /// For codes of `dtype`, which [`is_code`], and scales of type `scale`. A `max` that is chosen
    /// must be a code's value, or rounding could carry past it.
    pub(crate) fn new(
        dtype: DataType,
        max: Option<f32>,
        scale: DataType,
        rule: ScaleRule,
    ) -> Result<Self> {
        let largest = dtype.max_f32();
        let max = max.unwrap_or(largest);
        require!(
            (1.0..=largest).contains(&max),
            "the quantisation maximum is {max}, but must be a {dtype} value from 1 to {largest}"
        );
        let nearest = dtype
            .small_float()
            .map_or(max.round(), |format| format.decode(format.encode(max, true)));
        require!(
            nearest == max,
            "the quantisation maximum is {max}, which is not a {dtype} value: the nearest is {nearest}"
        );
        require!(
            rule == ScaleRule::default() || scale == DataType::E8M0,
            "a scale rule is for e8m0 scales, but the scale is {scale}"
        );
        Ok(Self { dtype, max, scaler: Scaler::new(scale, rule, dtype, max) })
    }
}
