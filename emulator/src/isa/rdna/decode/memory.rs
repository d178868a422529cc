//! The memory encodings.

use super::{Rdna3, Rdna4, Words};
use crate::Processor;
use crate::isa::decode as cdna;
use crate::isa::registers::{NULL, Span};
use crate::isa::value::Type;
use crate::isa::{
    Buffer, CachePolicy, Control, Counter, Field, Global, Kind, Lds, Operand, ScalarLoad, Transfer,
};

pub fn scalar_load(words: Words) -> Option<Kind> {
    // The opcode, whether it names a buffer, and the cache bits besides `glc`.
    let (size, is_buffer, policy, offset) = match words.generation {
        Rdna3 if words.field(22, 4) == 0 => {
            (words.field(18, 3), words.bit(21), words.field(13, 1), words.signed(32, 21))
        }
        Rdna4 if !words.bit(18) => {
            (words.field(13, 4), words.bit(17), words.field(20, 5), words.signed(32, 24))
        }
        _ => return None,
    };
    let (count, narrow) = match (size, words.generation) {
        _ if policy != 0 => return None,
        (0..=4, _) => (1 << size, None),
        (5, Rdna4) => (3, None),
        (8..=11, Rdna4) if !is_buffer => (1, Some((size as u8 / 2 - 3, size % 2 == 0))),
        _ => return None,
    };
    Some(Kind::ScalarLoad(ScalarLoad {
        dst: Span::scalar(words.scalar(6).filter(|&dst| dst != NULL)?, count),
        base: Span::scalar(words.field(0, 6) as u8 * 2, if is_buffer { 4 } else { 2 }),
        offset: (offset != 0 || words.generation == Rdna4).then_some(offset),
        scalar_offset: Some(words.scalar(57)?).filter(|&register| register != NULL),
        glc: words.generation == Rdna3 && words.bit(14),
        narrow,
    }))
}

/// Global and buffer instructions share their opcodes. Stores name their data at `stored`.
fn transfer(words: Words, opcode: u32, loaded: u32, stored: u32) -> Option<Transfer> {
    let (bytes, signed, field) = match opcode {
        16..=19 => (opcode / 2 - 7, opcode % 2 == 1, Field::DWORD),
        20..=23 => (4 * (opcode - 19), false, Field::DWORD),
        24 | 25 => (opcode - 23, false, Field::DWORD),
        26..=29 => (4 * (opcode - 25), false, Field::DWORD),
        30..=35 => (1 + opcode % 3 / 2, opcode % 3 == 1, Field::half(opcode >= 33)),
        36 | 37 => (opcode - 35, false, Field::half(true)),
        _ => return None,
    };
    let store = matches!(opcode, 24..=29 | 36 | 37);
    let data = words.byte(if store { stored } else { loaded });
    Some(Transfer { store, bytes: bytes as u8, signed, field, data, to_lds: false })
}

/// RDNA 3's bits are `glc`, `slc` and `dlc`, at these places.
fn cache_policy(words: Words, places: [u32; 3], store: bool) -> CachePolicy {
    if words.generation == Rdna3 {
        let flags = places.into_iter().zip([" glc", " slc", " dlc"]);
        return CachePolicy(flags.filter_map(|(at, name)| words.bit(at).then_some(name)).collect());
    }
    let (hint, scope) = (words.field(52, 3) as usize, words.field(50, 2) as usize);
    let (verb, third, last) =
        if store { ("STORE", "WB", "NT_WB") } else { ("LOAD", "LU", "RESERVED") };
    let third = if scope == 3 { "BYPASS" } else { third };
    let mut text = String::new();
    if hint != 0 {
        let name = ["NT", "HT", third, "NT_RT", "RT_NT", "NT_HT", last][hint - 1];
        text += &format!(" th:TH_{verb}_{name}");
    }
    CachePolicy(text + ["", " scope:SCOPE_SE", " scope:SCOPE_DEV", " scope:SCOPE_SYS"][scope])
}

pub fn global(words: Words) -> Option<Kind> {
    let cache = |name, counter| {
        let text = format!("global_{name}{}", cache_policy(words, [0; 3], false));
        Some(Kind::Control(Control::Cache { text, counter: Some(counter) }))
    };
    let (transfer, address, base, offset) = match words.generation {
        Rdna3 if words.field(16, 2) == 2 => {
            (transfer(words, words.field(18, 7), 56, 40)?, 32, 48, words.signed(0, 13))
        }
        Rdna4 if words.field(24, 2) == 2 => match words.field(14, 8) {
            43 => return cache("inv", Counter::Loads),
            44 => return cache("wb", Counter::Stores),
            79 => return cache("wbinv", Counter::Stores),
            opcode => (transfer(words, opcode, 32, 55)?, 64, 0, words.signed(72, 24)),
        },
        _ => return None,
    };
    Some(Kind::Global(Global {
        transfer,
        address: words.byte(address),
        base: Some(words.scalar(base)?).filter(|&base| base != NULL),
        offset,
        cache: cache_policy(words, [14, 15, 13], transfer.store),
    }))
}

/// Refuses an index, a fault status register, and RDNA 4's negative offsets.
pub fn buffer(words: Words) -> Option<Kind> {
    let (transfer, descriptor, lane, scalar_offset, offset) = match words.generation {
        Rdna3 if matches!(words.field(18, 8), 43 | 44) => {
            let text = format!("buffer_gl{}_inv", words.field(18, 8) - 43);
            return Some(Kind::Control(Control::Cache { text, counter: None }));
        }
        Rdna3 if !words.bit(53) && !words.bit(55) => (
            transfer(words, words.field(18, 8), 40, 40)?,
            words.field(48, 5) * 4,
            words.bit(54).then(|| words.byte(32)),
            words.source(words.field(56, 8), Type::B32, 0).filter(|_| words.byte(56) != 255)?,
            words.field(0, 12),
        ),
        Rdna4 if !words.bit(22) && !words.bit(63) && !words.bit(95) => (
            transfer(words, words.field(14, 8), 32, 32)?,
            words.field(41, 7),
            words.bit(62).then(|| words.byte(64)),
            Operand::Scalar(words.scalar(0)?),
            words.field(72, 23),
        ),
        _ => return None,
    };
    let (descriptor, cache) = (descriptor as u8, cache_policy(words, [14, 12, 13], transfer.store));
    Some(Kind::Buffer(Buffer {
        transfer,
        descriptor,
        lane_offset: lane,
        scalar_offset,
        offset,
        cache,
    }))
}

pub fn lds(words: Words) -> Option<Lds> {
    let opcode = match words.field(18, 8) {
        _ if words.bit(17) => return None,
        // CDNA has these at other opcodes, and the rest at the same.
        53 => 61,
        opcode @ 160..=167 => opcode - 76,
        opcode @ (178 | 179) => opcode - 116,
        opcode @ (13..=15 | 30 | 31 | 54..=60 | 77..=79 | 118..=120 | 222 | 223 | 254 | 255) => {
            opcode
        }
        _ => return None,
    };
    let fields = words.bits as u64 & !(0xffff << 16);
    cdna::memory::lds(Processor::Gfx942, cdna::Words(fields | u64::from(opcode) << 17))
}
