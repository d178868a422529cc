//! A part on the host's processors, in pieces of rows. A block that is not within one piece has its
//! peak found in a reading of its own.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferrotile_device::activation;
use ferrotile_device::format::Codec;
use ferrotile_device::kernels::quantize::Step;
use ferrotile_device::kernels::quantize::twins::rescaled;

use super::problem::{Offsets, Part};
use crate::Activation;
use crate::cpu::arithmetic::Host;
use crate::cpu::codes::{peak, read_code, write_code};
use crate::cpu::simd::{Isa, Kernel, Vector};
use crate::cpu::span::{Float, Span, pointer};
use crate::cpu::threads;
use crate::runtime::tensor::bytes;

/// The most columns in a piece.
const PIECE: u64 = 1 << 15;

/// # Safety
/// `part` describes live host memory, held exclusively where it is written.
pub(super) unsafe fn run(part: &Part) {
    let piece = part.width.min(PIECE - if part.columns > PIECE { 0 } else { PIECE % part.columns });
    let is_spread = !part.is_given && (part.height > 1 || part.columns > piece);
    let blocks = part.rows.count() / part.height * part.width.div_ceil(part.columns);
    let peaks: Vec<_> =
        (0..if is_spread { blocks } else { 0 }).map(|_| AtomicU32::new(0)).collect();
    for seeks in [true, false].into_iter().skip((!is_spread).into()) {
        threads::share(part.rows.count() * part.width.div_ceil(piece), piece, &|pieces| {
            // SAFETY: the caller's, and each piece goes to one thread.
            unsafe { Isa::best().run(Task { part, pieces, piece, peaks: &peaks, seeks }) }
        });
    }
}

/// Some pieces of a part. To run it, their memory must be live, and held exclusively where it is
/// written.
struct Task<'a> {
    part: &'a Part,
    pieces: Range<u64>,
    piece: u64,
    /// Of each block, if those are spread over pieces.
    peaks: &'a [AtomicU32],
    /// Whether this reading only finds those.
    seeks: bool,
}

/// Some columns of a row.
#[derive(Clone, Copy)]
struct Run<'a> {
    part: &'a Part,
    row: Offsets,
    first: u64,
}

impl Run<'_> {
    /// Its start in x, up or y.
    #[inline(always)]
    fn start(self, tensor: usize) -> Option<*mut u8> {
        let operand = self.part.tensors[tensor]?;
        Some(pointer(operand, self.row[tensor] + bytes(self.first, operand.dtype)))
    }

    #[inline(always)]
    fn span(self, tensor: usize) -> Option<Span> {
        Some(Span { start: self.start(tensor)?, float: Float::of(self.part.float) })
    }

    /// Where its first column's scale is.
    #[inline(always)]
    fn scale(self) -> *mut u8 {
        let offset = self.row[3] + self.first / self.part.columns * self.part.scale_step;
        pointer(self.part.tensors[3].expect("codes have scales"), offset)
    }
}

impl Kernel for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let (part, in_row) = (self.part, self.part.width.div_ceil(self.piece));
        let mut buffer = vec![0.0; 2 * self.piece as usize];
        let (values, ups) = buffer.split_at_mut(self.piece as usize);
        for index in self.pieces.clone() {
            let (row, first) = (part.rows.offsets(index / in_row), index % in_row * self.piece);
            let (run, len) =
                (Run { part, row, first }, self.piece.min(part.width - first) as usize);
            let (values, ups) = (&mut values[..len], &mut ups[..len]);
            // SAFETY: the caller's.
            unsafe {
                match part.step {
                    Step::Recode | Step::Rescale => convert(run, len),
                    Step::Dequantize => dequantize::<V>(run, values),
                    _ => {
                        if let Some(x) = run.span(0) {
                            x.widen::<V>(values);
                        }
                        if let Some(up) = run.span(1) {
                            up.widen::<V>(ups);
                            gate(values, ups, part.activation);
                        }
                        match run.span(2) {
                            Some(y) if part.step == Step::Gate => y.narrow::<V>(values),
                            _ => self.quantize(run, values),
                        }
                    }
                }
            }
        }
    }
}

/// The parts of `len` columns from `run` on that each lie in one block, and where in those they are.
#[inline(always)]
fn blocks(run: Run<'_>, len: usize) -> impl Iterator<Item = (Run<'_>, Range<usize>)> {
    let columns = run.part.columns as usize;
    let (mut start, mut end) = (0, columns - run.first as usize % columns);
    std::iter::from_fn(move || {
        let (run, range) = (Run { first: run.first + start as u64, ..run }, start..end.min(len));
        (start, end) = (end, end + columns);
        (!range.is_empty()).then_some((run, range))
    })
}

impl Task<'_> {
    /// # Safety
    /// As for the task, and `values` are those of one of its pieces.
    #[inline(always)]
    unsafe fn quantize(&self, run: Run<'_>, values: &[f32]) {
        let Part { coding, width, columns, is_given, .. } = *self.part;
        let ([.., band, within], size) = (run.row, coding.scaler.bytes());
        for (run, range) in blocks(run, values.len()) {
            let values = &values[range];
            let shared =
                self.peaks.get((band * width.div_ceil(columns) + run.first / columns) as usize);
            if let Some(shared) = shared.filter(|_| self.seeks) {
                shared.fetch_max(peak(values), Relaxed);
                continue;
            }
            // SAFETY: the caller's, and only a block's first columns write its scale.
            unsafe {
                let code = match shared {
                    _ if is_given => read_code(run.scale(), size),
                    Some(shared) => coding.scaler.code(shared.load(Relaxed), coding.max),
                    None => coding.scaler.code(peak(values), coding.max),
                };
                if !is_given && within == 0 && run.first.is_multiple_of(columns) {
                    write_code(run.scale(), size, code);
                }
                if let Some(y) = run.start(2) {
                    coding.encode(values, coding.scaler.value(code), y);
                }
            }
        }
    }
}

/// # Safety
/// The run has as many columns as `values`, which are live.
#[inline(always)]
unsafe fn dequantize<V: Vector>(run: Run<'_>, values: &mut [f32]) {
    let (coding, Some((x, y))) = (run.part.coding, run.start(0).zip(run.span(2))) else { return };
    let codec = Codec::of(coding.dtype);
    // SAFETY: the caller's.
    unsafe {
        let codes = std::slice::from_raw_parts(x, values.len() * codec.bits() as usize / 8);
        if codec.bits() == 4 {
            for (pair, &code) in values.as_chunks_mut().0.iter_mut().zip(codes) {
                *pair = [codec.format().decode(code), codec.format().decode(code >> 4)];
            }
        } else {
            for (value, &code) in values.iter_mut().zip(codes) {
                *value = codec.decode(code.into());
            }
        }
        for (run, range) in blocks(run, values.len()) {
            let scale = coding.scaler.value(read_code(run.scale(), coding.scaler.bytes()));
            for value in &mut values[range] {
                *value *= scale;
            }
        }
        y.narrow::<V>(values);
    }
}

/// # Safety
/// The run has `len` columns, which are live.
#[inline(always)]
unsafe fn convert(run: Run<'_>, len: usize) {
    let (part, Some((x, y))) = (run.part, run.start(0).zip(run.start(2))) else { return };
    // SAFETY: the caller's. Each byte is read before it is written.
    unsafe {
        if part.step == Step::Rescale {
            let (codec, size) = (Codec::of(part.coding.dtype), part.coding.scaler.bytes());
            return write_code(y, size, rescaled(codec, read_code(x, size), part.coding.max));
        }
        let twins = part.twins();
        for at in 0..bytes(len as u64, part.float) as usize {
            y.add(at).write(twins.of(x.add(at).read().into()) as u8);
        }
    }
}

#[inline(always)]
fn gate(values: &mut [f32], ups: &[f32], activation: Activation) {
    macro_rules! apply {
        ($function:ident) => {
            for (value, up) in values.iter_mut().zip(ups) {
                *value = activation::$function::<Host>(*value) * up;
            }
        };
    }
    match activation {
        Activation::Gelu => apply!(gelu),
        Activation::GeluTanh => apply!(gelu_tanh),
        _ => apply!(silu),
    }
}
