//! Where a matrix tile lies in LDS, as every target's matrix instructions read it.

/// The bytes of a row, which runs along K and covers every bank once.
pub const ROW_BYTES: u32 = 128;

/// The bytes that stay together.
pub const CHUNK_BYTES: u32 = 16;

/// The chunks of a row.
pub const ROW_CHUNKS: u32 = ROW_BYTES / CHUNK_BYTES;

/// The offset of a row's chunk. Each of eight rows orders its chunks differently, so that eight
/// lanes meet in no bank, whether they go along a row or down a column.
#[inline(always)]
pub const fn offset(row: u32, chunk: u32) -> u32 {
    row * ROW_BYTES + (chunk ^ (row % ROW_CHUNKS)) * CHUNK_BYTES
}

/// The place in its row of a `chunk` that gfx950 transposes as it reads. It reads pairs of chunks from
/// four rows, and from the four that are 8 later, at once.
#[inline(always)]
pub const fn transposed_place(row: u32, chunk: u32) -> u32 {
    chunk ^ (2 * ((row % 4) ^ (row / 8 % 2)))
}
