//! Data-parallel primitives: a vector instruction takes its first input from another lane.

use super::lanes::{Lanes, each_lane};

pub struct Dpp {
    /// The control and its modifiers, as assembly.
    pub text: String,
    /// Whether an inactive lane can be a source.
    fetches_inactive: bool,
    /// A lane with no source reads zero. Otherwise it is not written.
    pub bound_ctrl: bool,
    /// The lane that each lane reads.
    pub from: Lanes,
    /// The lanes whose source exists.
    sourced: u64,
    /// The lanes that the row and bank masks let through.
    pub enabled: u64,
    /// The lanes for which AMD does not say what a broadcast gives.
    pub unspecified: u64,
}

impl Dpp {
    /// One of CDNA's controls.
    pub fn new(control: u32, row_mask: u32, bank_mask: u32, bound_ctrl: bool) -> Option<Self> {
        Self::of(control, row_mask, bank_mask, bound_ctrl).filter(|_| control < 0x160)
    }

    /// One of RDNA's, which stay within a row of 16 lanes.
    pub fn rows(
        control: u32,
        row_mask: u32,
        bank_mask: u32,
        bound_ctrl: bool,
        fetches_inactive: bool,
    ) -> Option<Self> {
        let dpp = Self::of(control, row_mask, bank_mask, bound_ctrl)?;
        let text =
            dpp.text.replace("newbcast", "share") + if fetches_inactive { " fi:1" } else { "" };
        let exists = !matches!(control, 0x130..0x140 | 0x142 | 0x143);
        exists.then_some(Self { text, fetches_inactive, ..dpp })
    }

    /// RDNA's DPP8, which has three bits for each lane of eight.
    pub fn eights(selectors: u32, fetches_inactive: bool) -> Self {
        let from = Lanes::from_fn(|lane| lane as u32 & !7 | selectors >> (lane % 8 * 3) & 7);
        let list = from[..8].iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        let text = format!("dpp8:[{list}]{}", if fetches_inactive { " fi:1" } else { "" });
        let (sourced, enabled) = (u64::MAX, u64::MAX);
        Self { text, fetches_inactive, bound_ctrl: true, from, sourced, enabled, unspecified: 0 }
    }

    fn of(control: u32, row_mask: u32, bank_mask: u32, bound_ctrl: bool) -> Option<Self> {
        let n = control as i32 & 15;
        let within = |lane: i32, to: i32| (0..16).contains(&to).then_some(lane & 48 | to);
        let quad = |lane: i32| control as i32 >> (lane % 4 * 2) & 3;
        let (name, source): (String, &dyn Fn(i32) -> Option<i32>) = match control {
            0..=0xff => {
                (format!("quad_perm:[{},{},{},{}]", quad(0), quad(1), quad(2), quad(3)), &|lane| {
                    Some(lane & !3 | quad(lane))
                })
            }
            0x101..=0x10f => (format!("row_shl:{n}"), &|lane| within(lane, lane % 16 + n)),
            0x111..=0x11f => (format!("row_shr:{n}"), &|lane| within(lane, lane % 16 - n)),
            0x121..=0x12f => (format!("row_ror:{n}"), &|lane| within(lane, (lane - n) & 15)),
            0x130 => ("wave_shl:1".into(), &|lane| (lane < 63).then_some(lane + 1)),
            0x134 => ("wave_rol:1".into(), &|lane| Some((lane + 1) & 63)),
            0x138 => ("wave_shr:1".into(), &|lane| (lane > 0).then_some(lane - 1)),
            0x13c => ("wave_ror:1".into(), &|lane| Some((lane - 1) & 63)),
            0x140 => ("row_mirror".into(), &|lane| Some(lane ^ 15)),
            0x141 => ("row_half_mirror".into(), &|lane| Some(lane ^ 7)),
            0x142 => ("row_bcast:15".into(), &|lane| (lane > 15).then_some((lane & 48) - 1)),
            0x143 => ("row_bcast:31".into(), &|lane| (lane > 31).then_some(31)),
            0x150..=0x15f => (format!("row_newbcast:{n}"), &|lane| within(lane, n)),
            0x160..=0x16f => (format!("row_xmask:{n}"), &|lane| Some(lane ^ n)),
            _ => return None,
        };
        let lanes = |test: &dyn Fn(i32) -> bool| (0..64).map(|i| u64::from(test(i)) << i).sum();
        let sourced: u64 = lanes(&|lane| source(lane).is_some());
        let enabled =
            lanes(&|lane| (row_mask >> (lane / 16)) & (bank_mask >> (lane / 4 % 4)) & 1 != 0);
        let from = Lanes::from_fn(|lane| source(lane as i32).unwrap_or(0) as u32);
        let unspecified = if matches!(control, 0x142 | 0x143) { !sourced } else { 0 };
        let bound = if bound_ctrl { " bound_ctrl:1" } else { "" };
        let text = format!("{name} row_mask:{row_mask:#x} bank_mask:{bank_mask:#x}{bound}");
        Some(Self {
            text,
            fetches_inactive: false,
            bound_ctrl,
            from,
            sourced,
            enabled,
            unspecified,
        })
    }

    /// The lanes that can be sources.
    #[inline(always)]
    pub fn available(&self, exec: u64) -> u64 {
        if self.fetches_inactive { u64::MAX } else { exec }
    }

    /// The lanes whose source exists and is among `lanes`.
    pub fn reading(&self, lanes: u64) -> u64 {
        if lanes == u64::MAX {
            return self.sourced;
        }
        each_lane(self.sourced).map(|lane| (lanes >> self.from[lane] & 1) << lane).sum()
    }
}
