//! Between the plain form of quantised weights and the packed one, a row at a time.

use ferrotile_device::format::{Codec, DataType, Format};
use ferrotile_device::packing::{BAND, Coding, PLANE_BYTES, STEP, STRIP, WeightFormat};
use rayon::prelude::*;

use super::values::{MIDDLE, Row};
use super::{Packing, Quantized};
use crate::Result;
use crate::types::error::require;

/// A row's bytes in a plane.
const LINE: usize = (PLANE_BYTES / STRIP) as usize;

const E8M0: Codec = Codec::of(DataType::E8M0);

/// The E8M0 of 1.
const ONE: u32 = 127;

impl Quantized {
    /// The bytes that [`PackedGemm`](crate::PackedGemm) and [`Widen`](crate::Widen) read on any device:
    /// [`Packing::bytes`] for each matrix. Never store them, since any release may change their order.
    /// `order` is checked, but is not part of them.
    ///
    /// Every value is kept, but for three cases.
    ///
    /// - An int4 scale is rounded to 16 significant bits, which any f16 or bf16 fits.
    /// - If a row's MX scales pass 1, any that is below 2^-127 of the largest rises to that.
    /// - A row with a code or a scale that is not finite becomes all NaN.
    pub fn pack(&self) -> Result<(Packing, Vec<u8>)> {
        let (packing, [matrices, n, _]) = (self.check()?, self.shape);
        let (coding, units) = (packing.coding, packing.units());
        let band_bytes = coding.factors_start([BAND / STRIP, units[1]]) as usize;
        let mut bytes = vec![0; matrices * packing.bytes()];
        let each = bytes.par_chunks_mut(packing.bytes().max(1)).enumerate();
        each.try_for_each(|(matrix, bytes)| {
            let (bands, factors) = bytes.split_at_mut(coding.factors_start(units) as usize);
            let factors = factors.as_chunks_mut::<4>().0[..n].par_chunks_mut(BAND as usize);
            let bands = bands.par_chunks_mut(band_bytes.max(1)).zip(factors).enumerate();
            bands.try_for_each(|(index, (band, factors))| {
                // A band is laid out as a matrix of its own is.
                let packing = Packing { n: factors.len() as u32, ..packing };
                for (down, factor) in factors.iter_mut().enumerate() {
                    let row = self.row(matrix * n + index * BAND as usize + down);
                    *factor = packing.put(row, down as u32, band)?.to_le_bytes();
                }
                Ok(())
            })
        })?;
        Ok((packing, bytes))
    }

    /// The weights that products find in `bytes`, which [`Self::pack`] gave. They have no `order`, and a group
    /// that was wider than 128 comes back as several.
    pub fn unpack(packing: Packing, bytes: &[u8]) -> Result<Self> {
        let (Packing { coding, n, k }, size) = (packing, packing.bytes());
        require!(
            bytes.len().is_multiple_of(size),
            "there are {} bytes of packed weights, but a matrix has {size}",
            bytes.len()
        );
        let matrices = bytes.len().checked_div(size).unwrap_or(1);
        let (rows, spans) = (matrices * n as usize, k.div_ceil(coding.span) as usize);
        let width = (k * coding.format.bits()).div_ceil(8) as usize;
        let (mut codes, mut factors) = (vec![0; rows * width], vec![1.0; rows]);
        let (mut scales, mut zeros) = (vec![0.0; rows * spans], vec![MIDDLE; rows * spans]);
        let parts = (
            codes.par_chunks_mut(width.max(1)),
            scales.par_chunks_mut(spans.max(1)),
            zeros.par_chunks_mut(spans.max(1)),
            factors.par_iter_mut(),
        );
        parts.into_par_iter().enumerate().for_each(|(row, (codes, scales, zeros, factor))| {
            let matrix = &bytes[row / n as usize * size..][..size];
            *factor = packing.take(matrix, (row % n as usize) as u32, codes, scales, zeros);
        });
        Ok(Self {
            format: coding.format,
            shape: [matrices, n as usize, k as usize],
            group: coding.span as usize,
            codes,
            scales,
            zeros: zeros.iter().any(|&zero| zero != MIDDLE).then_some(zeros),
            factors: factors.iter().any(|&factor| factor != 1.0).then_some(factors),
            order: None,
        })
    }
}

impl Packing {
    /// Writes `row` as the one at `index` of `units`, which were zeros, and gives its factor.
    fn put(self, row: Row<'_>, index: u32, units: &mut [u8]) -> Result<f32> {
        let (Self { coding, k, .. }, Coding { format, span }) = (self, self.coding);
        let bits = format.bits();
        let has_nan = |codes: &[u8]| codes.iter().fold(0, |top, code| top.max(code & 0x7f)) == 0x7f;
        let is_spoilt =
            bits == 8 && has_nan(row.codes) || !row.scales.iter().all(|scale| scale.is_finite());
        let exponents = row.scales.iter().map(|scale| scale.to_bits() >> 23 & 0xff);
        let lift = if is_mx(format) { exponents.fold(ONE, u32::max) - ONE } else { 0 };
        let steps = row.codes.chunks((STEP * bits / 8) as usize);
        for (step, codes) in (0..).zip(steps) {
            let unit =
                &mut units[coding.unit_start(self.units(), [index / STRIP, step]) as usize..];
            let columns = STEP.min(k - step * STEP);
            let mut zero = 0;
            for column in (0..columns).step_by(span as usize) {
                let group = (step * STEP + column) as usize / row.group;
                zero = row.zero(group);
                let word = packed_scale(format, row.scales[group], lift)? | u32::from(zero);
                let at = coding.scale_byte(index % STRIP, column) as usize;
                match coding.scale_bytes() {
                    1 => unit[at] = word as u8,
                    _ => unit[at..][..4].copy_from_slice(&word.to_le_bytes()),
                }
            }
            let mut plain = [0; 2 * LINE];
            plain[..codes.len()].copy_from_slice(codes);
            if format == WeightFormat::Int4 {
                // No code cancels a zero point of 16. Products take `a` to be 0 there.
                for column in columns as usize..columns.next_multiple_of(span) as usize {
                    let kept = plain[column / 2] & (0xf0 >> (column % 2 * 4));
                    plain[column / 2] = kept | zero.min(15) << (column % 2 * 4);
                }
            } else if bits == 4 && columns % 2 == 1 {
                plain[columns as usize / 2] &= 0xf;
            }
            for (plane, plain) in (0..coding.planes()).zip(plain.as_chunks().0) {
                let line = if bits == 4 { mixed::<4>(plain) } else { mixed::<8>(plain) };
                unit[line_start(plane, index)..][..LINE].copy_from_slice(&line);
            }
        }
        Ok(if is_spoilt { f32::NAN } else { row.factor * E8M0.decode(ONE + lift) })
    }

    /// Reads the row at `index` of a `matrix`, and gives its factor.
    fn take(
        self,
        matrix: &[u8],
        index: u32,
        codes: &mut [u8],
        scales: &mut [f32],
        zeros: &mut [u8],
    ) -> f32 {
        let (coding, bits) = (self.coding, self.coding.format.bits());
        let unit =
            |step| &matrix[coding.unit_start(self.units(), [index / STRIP, step]) as usize..];
        let word = |bytes: &[u8]| u32::from_le_bytes(bytes.as_chunks().0[0]);
        for (at, codes) in (0..).zip(codes.chunks_mut(LINE)) {
            let line = &unit(at / coding.planes())[line_start(at % coding.planes(), index)..];
            let line = &line.as_chunks().0[0];
            let plain = if bits == 4 { unmixed::<4>(line) } else { unmixed::<8>(line) };
            codes.copy_from_slice(&plain[..codes.len()]);
        }
        if self.k * bits % 8 == 4 {
            codes[self.k as usize / 2] &= 0xf;
        }
        for (column, (scale, zero)) in
            (0..).step_by(coding.span as usize).zip(scales.iter_mut().zip(zeros))
        {
            let at = coding.scale_byte(index % STRIP, column % STEP) as usize;
            // The factors follow the last unit, so there is always a word.
            let found = word(&unit(column / STEP)[at..]);
            *scale = match coding.format {
                WeightFormat::Int4 => {
                    *zero = found as u8;
                    f32::from_bits(found & !0xff)
                }
                WeightFormat::Fp8 => f32::from_bits(found),
                WeightFormat::Nvfp4 => Format::E4M3.decode(found as u8),
                WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => E8M0.decode(found & 0xff),
            };
        }
        let at = coding.factors_start(self.units()) as usize + 4 * index as usize;
        let factor = f32::from_bits(word(&matrix[at..]));
        // A power of two goes back to the scales that it came from.
        if is_mx(coding.format) && factor > 1.0 && E8M0.decode(factor.to_bits() >> 23) == factor {
            scales.iter_mut().for_each(|scale| *scale *= factor);
            return 1.0;
        }
        factor
    }
}

fn is_mx(format: WeightFormat) -> bool {
    matches!(format, WeightFormat::Mxfp4 | WeightFormat::Mxfp8)
}

/// The bits of a `scale`, which for MX is lowered by `lift` powers of two.
fn packed_scale(format: WeightFormat, scale: f32, lift: u32) -> Result<u32> {
    let bits = scale.to_bits();
    Ok(match format {
        WeightFormat::Int4 | WeightFormat::Fp8 if scale.is_infinite() => 0,
        _ if scale.is_nan() => 0,
        WeightFormat::Fp8 => bits,
        WeightFormat::Int4 => {
            let nearest = bits + 0x7f + (bits >> 8 & 1);
            !0xff & if f32::from_bits(nearest).is_finite() { nearest } else { bits }
        }
        WeightFormat::Nvfp4 => {
            let code = Format::E4M3.encode(scale, true);
            require!(
                Format::E4M3.decode(code) == scale,
                "a scale of Nvfp4 is {scale:e}, which is not an e4m3 value"
            );
            code.into()
        }
        WeightFormat::Mxfp4 | WeightFormat::Mxfp8 => {
            let code = bits >> 23 & 0xff;
            require!(
                E8M0.decode(code) == scale,
                "a scale of {format:?} is {scale:e}, but must be a power of two from 2^-127 to 2^127"
            );
            code.saturating_sub(lift)
        }
    })
}

/// Where a unit has the codes in a `plane` of a `row`.
fn line_start(plane: u32, row: u32) -> usize {
    (plane * PLANE_BYTES) as usize + (row % STRIP) as usize * LINE
}

/// The byte of a plain line that goes to `at` in a packed one, before its word is [`swapped`].
const fn source(bits: u32, at: usize) -> usize {
    let (lane, word, byte) = (at / 16, at / 4 % 4, at % 4);
    16 * word + if bits == 4 { 4 * byte + lane } else { 8 * (byte / 2) + 2 * lane + byte % 2 }
}

/// `word`, once the bits in `mask` have changed places with those `distance` above them.
fn swapped(word: u32, mask: u32, distance: u32) -> u32 {
    let changed = (word ^ word >> distance) & mask;
    word ^ changed ^ changed << distance
}

/// A line of `plain` codes in the order of [`Coding::code_bit`].
fn mixed<const BITS: u32>(plain: &[u8; LINE]) -> [u8; LINE] {
    let mut line = std::array::from_fn(|at| plain[source(BITS, at)]);
    for bytes in line.as_chunks_mut().0 {
        let word = u32::from_le_bytes(*bytes);
        let word = if BITS == 4 { swapped(word, 0x00f0_00f0, 4) } else { word };
        *bytes = swapped(word, 0xff00, 8).to_le_bytes();
    }
    line
}

/// Undoes [`mixed`].
fn unmixed<const BITS: u32>(line: &[u8; LINE]) -> [u8; LINE] {
    let (mut line, mut plain) = (*line, [0; LINE]);
    for bytes in line.as_chunks_mut().0 {
        let word = swapped(u32::from_le_bytes(*bytes), 0xff00, 8);
        *bytes = if BITS == 4 { swapped(word, 0x00f0_00f0, 4) } else { word }.to_le_bytes();
    }
    (0..LINE).for_each(|at| plain[source(BITS, at)] = line[at]);
    plain
}
