//! Finds what a cast does to values beyond rounding them, and refuses it.

use std::ops::Range;

use anyhow::{Result, bail};
use ferrotile::{Cast, DataType, Device, DeviceId, Tensor, TensorDesc, TensorMut};
use ferrotile_models::files::Entry;
use rayon::prelude::*;

/// Even, for the 4-bit types, and small enough that two blocks of f64 stay in the cache.
const BLOCK: usize = 4096;

/// What may happen to no element, in the order of [`Damage::block`]'s tests.
const KINDS: [&str; 4] =
    ["clamped", "infinities became NaN", "NaNs became numbers", "integers were rounded"];

/// A relative error of 1. Errors are summed as integers, so that the chunks cannot change a verdict.
const WHOLE: u64 = 1 << 16;

/// The most tensors that a refusal names.
const LISTED: usize = 20;

/// What has happened to some elements.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// How many suffered each of [`KINDS`].
    kinds: [u64; KINDS.len()],
    /// How many were in range and not zero.
    values: u64,
    /// The sum of their relative errors, each at most [`WHOLE`].
    error: u64,
}

impl Counts {
    fn plus(self, other: Self) -> Self {
        Self {
            kinds: std::array::from_fn(|kind| self.kinds[kind] + other.kinds[kind]),
            values: self.values + other.values,
            error: self.error + other.error,
        }
    }
}

/// What has been lost in a cast to one type.
pub struct Damage {
    cpu: Device,
    to: DataType,
    /// Without saturation, overflow is what was asked for.
    saturates: bool,
    /// Each damaged tensor's type, and the line about it.
    tensors: Vec<(DataType, String)>,
}

impl Damage {
    pub fn new(to: DataType, saturates: bool) -> Result<Self> {
        Ok(Self { cpu: Device::open(DeviceId::Cpu)?, to, saturates, tensors: Vec::new() })
    }

    /// Adds to `counts` what the `len` elements of `x` lost in becoming `y`.
    pub fn count(
        &self,
        from: DataType,
        [x, y]: [&[u8]; 2],
        len: usize,
        counts: &mut Counts,
    ) -> Result<()> {
        let starts = (0..len).into_par_iter().step_by(BLOCK);
        let blocks = starts.map(|first| self.block(from, [x, y], first..len.min(first + BLOCK)));
        *counts = counts.plus(blocks.try_reduce(Counts::default, |a, b| Ok(a.plus(b)))?);
        Ok(())
    }

    fn block(&self, from: DataType, [x, y]: [&[u8]; 2], elements: Range<usize>) -> Result<Counts> {
        let ([low, high], is_integral) = (reach(self.to), from.is_integral());
        let (before, after) =
            (&mut [0.0; BLOCK][..elements.len()], &mut [0.0; BLOCK][..elements.len()]);
        self.decode(from, x, elements.start, before)?;
        self.decode(self.to, y, elements.start, after)?;
        let mut counts = Counts::default();
        for (&x, &y) in before.iter().zip(&*after) {
            let (is_number, is_inside) = (y.is_finite(), (low..=high).contains(&x));
            if is_inside && is_number && x != 0.0 {
                counts.values += 1;
                counts.error += u64::from((((y - x) / x).abs().min(1.0) * WHOLE as f64) as u32);
            }
            // Nearly every element is a float that was only rounded.
            if (!is_integral && is_inside && is_number) || x == y {
                continue;
            }
            let tests = [
                is_number && (x < low || x > high),
                self.saturates && !is_number && !x.is_nan(),
                is_number && x.is_nan(),
                is_integral && is_inside && is_number,
            ];
            for (count, holds) in counts.kinds.iter_mut().zip(tests) {
                *count += u64::from(holds);
            }
        }
        Ok(counts)
    }

    fn decode(
        &self,
        dtype: DataType,
        bytes: &[u8],
        first: usize,
        values: &mut [f64],
    ) -> Result<()> {
        let dims = [values.len()];
        let x =
            Tensor::from_slice_as(bytes, TensorDesc::packed(dtype, &dims)?.with_offset(first)?)?;
        Ok(Cast::new(x, TensorMut::from_slice(values, &dims)?).run(&self.cpu)?)
    }

    /// Judges a whole tensor by its `counts`.
    pub fn record(&mut self, entry: &Entry, from: DataType, counts: Counts) {
        let Counts { kinds, values, error } = counts;
        let found = kinds.iter().zip(KINDS).filter(|&(&count, _)| count > 0);
        let mut found: Vec<_> = found.map(|(count, kind)| format!("{count} {kind}")).collect();
        // A mean, since one outlier that survives would dominate a norm.
        if error > values * WHOLE / 2 {
            let percent = 100.0 * error as f64 / (values * WHOLE) as f64;
            found.push(format!("mostly lost, with a mean error of {percent:.0}%"));
        }
        if !found.is_empty() {
            let (name, elements) = (entry.name.escape_debug(), entry.elements());
            let line = format!("  {name} ({from}, {elements} elements): {}", found.join(", "));
            self.tensors.push((from, line));
        }
    }

    /// Fails if any tensor is damaged. The error names them, and says what to do.
    pub fn ensure_none(&self) -> Result<()> {
        if self.tensors.is_empty() {
            return Ok(());
        }
        let to = self.to;
        let mut lines = Vec::from_iter(self.tensors.iter().take(LISTED).map(|it| it.1.clone()));
        if self.tensors.len() > LISTED {
            lines.push(format!("  and {} more", self.tensors.len() - LISTED));
        }
        let any =
            |test: &dyn Fn(DataType) -> bool| self.tensors.iter().any(|&(from, _)| test(from));
        if any(&DataType::is_integral) {
            lines.push("To copy integer tensors as they are, pass --floats-only.".into());
        }
        if any(&|from| !from.is_integral()) {
            lines.push(format!(
                "A cast applies no scale, and {to} holds {:?} to {:?}. To keep the values, choose a \
                 wider type, or scale them as `ferrotile quantize` does. Keep scales in f32, in a \
                 file that is not cast.",
                to.lowest(),
                to.max()
            ));
        }
        if to == DataType::F8E4M3Fnuz && any(&|from| from == DataType::F8E4M3) {
            lines.push(
                "f8_e4m3 weights fit f8_e4m3fnuz exactly if you halve them and double their scales."
                    .into(),
            );
        }
        bail!(
            "a cast to {to} would lose values in these tensors, so nothing was written:\n{}\n\
             To cast them all the same, pass --allow-loss.",
            lines.join("\n")
        )
    }
}

/// The values that are within half a step of `dtype`'s range, and so are only rounded.
fn reach(dtype: DataType) -> [f64; 2] {
    let (lowest, max) = (dtype.lowest(), dtype.max());
    if dtype.is_integral() || dtype == DataType::Boolean {
        return [lowest - 0.5, max + 0.5];
    }
    let binade = f64::from_bits(max.to_bits() >> 52 << 52);
    let high = max + binade / (1u64 << dtype.digits()) as f64;
    [if dtype == DataType::E8M0 { lowest * 0.75 } else { -high }, high]
}
