//! Readers for gfx950, whose loads go straight to LDS.
//!
//! A wave's lanes fill LDS in their order, so each one loads the chunk that the swizzle puts at its place.
//! A tile is loaded when it is delivered, and its request is only remembered until then.

use super::readers::{Panel, Reader, Span};
use crate::arch::{self, Window};
use crate::swizzle::{self, CHUNK_BYTES, ROW_CHUNKS};

/// For what [`Rows`](super::readers::Rows) takes.
pub type LoadedRows = Loaded<false>;

/// For what [`KeptColumns`](super::readers::KeptColumns) takes, which lies in LDS as there but for its swizzle.
pub type LoadedColumns = Loaded<true>;

/// A panel, and where this wave's first chunks go in a tile.
#[derive(Clone, Copy)]
pub struct Loaded<const COLUMNS: bool>(Panel, u32);

impl<const COLUMNS: bool> Reader for Loaded<COLUMNS> {
    type Held = Span;
    const NOTHING: Span = Span { first: u32::MAX, open: false, len: None };

    #[inline(always)]
    unsafe fn new(panel: Panel) -> Self {
        Self(panel, arch::first_lane(arch::thread()) * CHUNK_BYTES)
    }

    #[inline(always)]
    unsafe fn request(self, span: Span, _: u32) -> Span {
        // LLVM would carry a flag round the loop in a vector register, and then doubt that it is uniform.
        Span { first: if span.open { span.first } else { u32::MAX }, ..span }
    }

    #[inline(always)]
    unsafe fn deliver(self, span: Span, lds: u32) {
        let Self(panel, own) = self;
        let (first, place) = panel.along_rows(0);
        let step = if COLUMNS { panel.step } else { panel.input.size().into() };
        let start = panel.start.wrapping_add((u64::from(span.first) * step) as usize);
        let window = Window::new(start, 0).only_if(span.first != u32::MAX);
        arch::keep_order();
        repeat!(j in panel.chunks() => {
            let (row, len) = (panel.along_rows(j).0, panel.input.tile_len());
            let (offset, row, element) = if COLUMNS {
                let chunk = row / len * ROW_CHUNKS + swizzle::transposed_place(first, place);
                (row % len * step as u32 + chunk * CHUNK_BYTES, chunk * panel.chunk_len(), row % len)
            } else {
                let chunk = place ^ (first % ROW_CHUNKS);
                (row * panel.stride as u32 + chunk * CHUNK_BYTES, row, chunk * panel.chunk_len())
            };
            let lds = lds + own + j as u32 * panel.threads * CHUNK_BYTES;
            // SAFETY: a chunk of a row that exists, at an element that the span holds, is in the panel.
            unsafe { window.load_to_lds(offset, row < panel.rows && span.holds(element), lds) };
        });
    }
}
