//! What makes the plain form valid, and the values that it stands for.

use ferrotile_device::format::Format;
use ferrotile_device::packing::WeightFormat;
use rayon::prelude::*;

use super::{Packing, Quantized};
use crate::Result;
use crate::types::error::require;

/// int4's zero point, where none is given.
pub(super) const MIDDLE: u8 = 8;

/// One row's part of each field.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    format: WeightFormat,
    pub(super) group: usize,
    pub(super) codes: &'a [u8],
    pub(super) scales: &'a [f32],
    zeros: Option<&'a [u8]>,
    pub(super) factor: f32,
}

impl Row<'_> {
    /// A group's zero point, which is 0 for floats.
    pub(super) fn zero(self, group: usize) -> u8 {
        let usual = if self.format == WeightFormat::Int4 { MIDDLE } else { 0 };
        self.zeros.map_or(usual, |zeros| zeros[group])
    }
}

impl Quantized {
    /// Every weight, matrix by matrix and row by row, with `order` applied. Each product in the formula is an f32's.
    pub fn values(&self) -> Result<Vec<f32>> {
        self.check()?;
        let ([matrices, n, k], bits) = (self.shape, self.format.bits() as usize);
        let worth: [f32; 256] = std::array::from_fn(|code| match self.format {
            WeightFormat::Int4 => (code % 16) as f32,
            WeightFormat::Mxfp4 | WeightFormat::Nvfp4 => Format::E2M1.decode(code as u8),
            WeightFormat::Fp8 | WeightFormat::Mxfp8 => Format::E4M3.decode(code as u8),
        });
        let mut values = vec![0.0; matrices * n * k];
        values.par_chunks_mut(k.max(1)).enumerate().for_each(|(index, values)| {
            let row = self.row(index);
            for (group, scale) in row.scales.iter().enumerate() {
                let zero = f32::from(row.zero(group));
                for column in (group * row.group..k).take(row.group) {
                    let code = row.codes[column * bits / 8] >> (column * bits % 8);
                    let place = self.order.as_ref().map_or(column, |order| order[column] as usize);
                    values[place] = (worth[usize::from(code)] - zero) * scale * row.factor;
                }
            }
        });
        Ok(values)
    }

    /// Fails unless its fields agree.
    pub(super) fn check(&self) -> Result<Packing> {
        let (Self { format, shape, group, .. }, [matrices, n, k]) = (self, self.shape);
        let packing = Packing::new(*format, *group, [n, k])?;
        let [width, groups] = self.widths();
        for (name, len, in_row) in [
            ("bytes of codes", Some(self.codes.len()), width),
            ("scales", Some(self.scales.len()), groups),
            ("zero points", self.zeros.as_ref().map(Vec::len), groups),
            ("factors", self.factors.as_ref().map(Vec::len), 1),
        ] {
            let wanted = matrices.saturating_mul(n * in_row);
            require!(
                len.is_none_or(|len| len == wanted),
                "{format:?} weights of shape {shape:?} in groups of {group} need {wanted} {name}, but have {}",
                len.unwrap_or(0)
            );
        }
        if let Some(zeros) = &self.zeros {
            require!(*format == WeightFormat::Int4, "{format:?} has no zero points");
            let top = zeros.iter().copied().fold(0, u8::max);
            require!(top <= 16, "a zero point is {top}, but must be from 0 to 16");
        }
        if let Some(order) = &self.order {
            require!(order.len() == k, "order has {} indices, but K is {k}", order.len());
            let mut is_free = vec![true; k];
            for &index in order {
                require!(
                    is_free.get_mut(index as usize).is_some_and(std::mem::take),
                    "order must have each index below {k} once, which rules out its {index}"
                );
            }
        }
        Ok(packing)
    }

    /// A row's bytes of codes, and its groups.
    fn widths(&self) -> [usize; 2] {
        let k = self.shape[2];
        [(k * self.format.bits() as usize).div_ceil(8), k.div_ceil(self.group)]
    }

    /// The row at `index`, among those of all the matrices.
    pub(super) fn row(&self, index: usize) -> Row<'_> {
        let [codes, groups] = self.widths().map(|len| index * len..(index + 1) * len);
        Row {
            format: self.format,
            group: self.group,
            codes: &self.codes[codes],
            scales: &self.scales[groups.clone()],
            zeros: self.zeros.as_ref().map(|zeros| &zeros[groups]),
            factor: self.factors.as_ref().map_or(1.0, |factors| factors[index]),
        }
    }
}
