//! The memory encodings.

use super::{Words, operand};
use crate::Processor;
use crate::isa::registers::{ACCUMULATORS, Span};
use crate::isa::value::Type;
use crate::isa::{Buffer, CachePolicy, Control, Field, Global, Kind, Lds, ScalarLoad, Transfer};

const LOW: Field = Field { shift: 0, width: 16 };
const HIGH: Field = Field { shift: 16, width: 16 };

fn signed(value: u32, width: u32) -> i32 {
    (value << (32 - width)) as i32 >> (32 - width)
}

/// A data register, which the bit at `accumulator` moves to the accumulation file.
fn data(words: Words, first: u32, accumulator: u32) -> u16 {
    words.byte(first) + ACCUMULATORS * u16::from(words.bit(accumulator))
}

pub fn scalar_load(words: Words) -> Option<Kind> {
    let (base_words, size) = match words.field(18, 8) {
        size @ 0..=4 => (2, size),
        opcode @ 8..=12 => (4, opcode - 8),
        _ => return None,
    };
    let (has_immediate, has_both) = (words.bit(17), words.bit(14));
    let scalar_offset = match (has_both, has_immediate) {
        (true, _) => Some(words.scalar(57)?),
        (false, false) => Some(words.scalar(32)?),
        (false, true) => None,
    };
    Some(Kind::ScalarLoad(ScalarLoad {
        dst: Span::scalar(words.scalar(6)?, 1 << size),
        base: Span::scalar(words.field(0, 6) as u8 * 2, base_words),
        offset: has_immediate.then(|| signed(words.field(32, 21), 21)),
        scalar_offset,
        glc: words.bit(16),
        narrow: None,
    }))
}

/// Global and buffer instructions share their opcodes. Stores name their data at `stored`.
fn transfer(words: Words, loaded: u32, stored: u32) -> Option<Transfer> {
    let opcode = words.field(18, 7);
    let half = if opcode % 2 == 1 { HIGH } else { LOW };
    let (bytes, signed, field) = match opcode {
        16..=19 => (opcode / 2 - 7, opcode % 2 == 1, Field::DWORD),
        20..=23 | 28..=31 => (4 * (opcode % 4 + 1), false, Field::DWORD),
        24 | 26 => (opcode / 2 - 11, false, Field::DWORD),
        25 | 27 => (opcode / 2 - 11, false, HIGH),
        32..=35 => (1, opcode >= 34, half),
        36 | 37 => (2, false, half),
        _ => return None,
    };
    let store = (24..32).contains(&opcode);
    let data = data(words, if store { stored } else { loaded }, 55);
    Some(Transfer { store, bytes: bytes as u8, signed, field, data, to_lds: false })
}

/// Bytes and shorts are not modelled, nor are gfx90a's loads.
fn load_to_lds(processor: Processor, bytes: u8) -> Option<Transfer> {
    let exists =
        matches!((processor, bytes), (Processor::Gfx942, 4) | (Processor::Gfx950, 4 | 12 | 16));
    let field = Field::DWORD;
    exists.then_some(Transfer { store: false, bytes, signed: false, field, data: 0, to_lds: true })
}

fn cache_policy(processor: Processor, words: Words, bits: [u32; 3]) -> CachePolicy {
    let names = match processor {
        Processor::Gfx90a => &["glc", "slc", "scc"],
        _ => &["sc0", "nt", "sc1"],
    };
    let set = bits.into_iter().zip(names).filter(|&(bit, _)| words.bit(bit));
    CachePolicy(set.map(|(_, name)| format!(" {name}")).collect())
}

pub fn global(processor: Processor, words: Words) -> Option<Kind> {
    let transfer = match words.field(18, 7) {
        42 => load_to_lds(processor, 4),
        125 => load_to_lds(processor, 16),
        126 => load_to_lds(processor, 12),
        _ => transfer(words, 56, 40),
    };
    Some(Kind::Global(Global {
        transfer: transfer.filter(|_| words.field(13, 3) == 0b100)?,
        address: words.byte(32),
        base: Some(words.scalar(48)?).filter(|&base| base != 0x7f),
        offset: signed(words.field(0, 13), 13),
        cache: cache_policy(processor, words, [16, 17, 25]),
    }))
}

pub fn buffer(processor: Processor, words: Words) -> Option<Kind> {
    let cache = cache_policy(processor, words, [14, 17, 15]);
    let (is_indexed, to_lds) = (words.bit(13), words.bit(16));
    let transfer = match transfer(words, 40, 40) {
        Some(load) if to_lds => load_to_lds(processor, load.bytes).filter(|_| !load.store),
        other => other,
    };
    let hint = |name| Kind::Control(Control::Hint(format!("buffer_{name}{cache}")));
    Some(match (words.field(18, 7), processor) {
        (40, _) => hint("wbl2"),
        (41, Processor::Gfx90a) => hint("invl2"),
        (41, _) => hint("inv"),
        (62, Processor::Gfx90a) => hint("wbinvl1"),
        (63, Processor::Gfx90a) => hint("wbinvl1_vol"),
        _ => Kind::Buffer(Buffer {
            transfer: transfer.filter(|_| !is_indexed)?,
            descriptor: words.field(48, 5) as u8 * 4,
            lane_offset: words.bit(12).then(|| words.byte(32)),
            scalar_offset: operand(words.byte(56).into(), Type::B32)?,
            offset: words.field(0, 12),
            cache,
        }),
    })
}

pub fn lds(processor: Processor, words: Words) -> Option<Lds> {
    let (address, offset) = (words.byte(32), words.field(0, 16));
    let [first, second, dst] = [40, 48, 56].map(|at| data(words, at, 25));
    let write = |bytes| Transfer {
        store: true,
        bytes,
        signed: false,
        field: Field::DWORD,
        data: first,
        to_lds: false,
    };
    let read = |bytes| Transfer { store: false, data: dst, ..write(bytes) };
    let one = |transfer| Lds::One { transfer, address, offset };
    let two = |transfer: Transfer, wide: bool| {
        let data = if transfer.store { second } else { dst + transfer.words() };
        Lds::Two {
            transfers: [transfer, Transfer { data, ..transfer }],
            address,
            offsets: [offset & 0xff, offset >> 8],
            stride: u32::from(transfer.bytes) * if wide { 64 } else { 1 },
        }
    };
    let opcode = words.field(17, 8);
    let half = if opcode % 2 == 1 { HIGH } else { LOW };
    let instruction = match opcode {
        13 => one(write(4)),
        14 | 15 => two(write(4), opcode == 15),
        30 => one(write(1)),
        31 => one(write(2)),
        54 => one(read(4)),
        55 | 56 => two(read(4), opcode == 56),
        57 | 58 => one(Transfer { signed: opcode == 57, ..read(1) }),
        59 | 60 => one(Transfer { signed: opcode == 59, ..read(2) }),
        // Patterns from 0xc000 rotate or reverse bits, which is not modelled.
        61 if offset < 0xc000 => Lds::Swizzle { dst, data: address, pattern: offset as u16 },
        62 | 63 => Lds::Permute { backward: opcode == 63, dst, address, data: first, offset },
        77 => one(write(8)),
        78 | 79 => two(write(8), opcode == 79),
        84 => one(Transfer { field: HIGH, ..write(1) }),
        85 => one(Transfer { field: HIGH, ..write(2) }),
        86..=89 => one(Transfer { field: half, signed: opcode >= 88, ..read(1) }),
        90 | 91 => one(Transfer { field: half, ..read(2) }),
        118 => one(read(8)),
        119 | 120 => two(read(8), opcode == 120),
        222 => one(write(12)),
        223 => one(write(16)),
        226 | 227 if processor == Processor::Gfx950 => Lds::Transposed {
            transfer: read(8),
            address,
            offset,
            element_bytes: opcode as u8 - 225,
        },
        254 => one(read(12)),
        255 => one(read(16)),
        _ => return None,
    };
    let is_global_data_share = words.bit(16);
    (!is_global_data_share).then_some(instruction)
}
