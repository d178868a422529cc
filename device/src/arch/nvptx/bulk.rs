//! The copy engine (TMA), the barriers in LDS that it completes on, and clusters of workgroups.

use core::arch::asm;

use super::lanes::lds_address;
use crate::arch::Reuse;

/// The address of this kernel's argument `INDEX`, which is a tensor map.
/// The build puts the argument's name in place of the one here.
#[inline(always)]
pub fn tensor_map<const INDEX: usize>() -> *mut u8 {
    let address;
    // SAFETY: it only takes the address of an argument, which the build checks.
    unsafe {
        asm!("mov.b64 {0}, this_kernel_param_{1}; cvta.param.u64 {0}, {0}; prefetch.tensormap [{0}];",
            out(reg64) address, const INDEX, options(nostack));
    }
    address
}

/// A barrier of 8 bytes in LDS. A phase ends once its arrivals and the bytes it expects have come.
#[derive(Clone, Copy)]
pub struct Barrier(u32);

impl Barrier {
    /// # Safety
    /// The 8 bytes at `offset` in LDS are this barrier's, in every workgroup of the cluster. One
    /// thread calls [`Self::init`] before [`meet`], and nothing else is called until after that.
    #[inline(always)]
    pub unsafe fn at(offset: u32) -> Self {
        Self(lds_address(offset))
    }

    /// Gives each phase this many `arrivals`.
    #[inline(always)]
    pub fn init(self, arrivals: u32) {
        // SAFETY: `at` vouches for the address, here and below.
        unsafe {
            asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) self.0, in(reg32) arrivals, options(nostack))
        }
    }

    /// Waits until the phase with this `parity` has ended. A new barrier has just ended an odd one.
    #[inline(always)]
    #[allow(named_asm_labels, reason = "PTX scopes a label to its braces")]
    pub fn wait(self, parity: u32) {
        // SAFETY: as above.
        unsafe {
            asm!("{{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [{}], {}; @!p bra AGAIN; }}",
                in(reg32) self.0, in(reg32) parity, options(nostack));
        }
    }

    /// Whether it has ended, which then need not be waited for. The whole wave calls it.
    #[inline(always)]
    pub fn has_ended(self, parity: u32) -> bool {
        let ended: u32;
        // SAFETY: as above.
        unsafe {
            asm!("{{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [{}], {}; \
                vote.sync.all.pred p, p, -1; selp.u32 {}, 1, 0, p; }}",
                in(reg32) self.0, in(reg32) parity, out(reg32) ended, options(nostack));
        }
        ended != 0
    }

    /// Arrives in this workgroup.
    #[inline(always)]
    pub fn arrive(self) {
        // SAFETY: as above.
        unsafe {
            asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) self.0, options(nostack))
        }
    }

    /// Arrives once for the wave, all of which calls it.
    #[inline(always)]
    pub fn arrive_once(self) {
        // SAFETY: as above.
        unsafe {
            asm!("{{ .reg .pred p; elect.sync _|p, -1; @p mbarrier.arrive.shared::cta.b64 _, [{}]; }}", in(reg32) self.0, options(nostack));
        }
    }

    /// Has the phase wait for the words that this thread has [started to load](load_word). It must
    /// arrive after this.
    #[inline(always)]
    pub fn expect_words(self) {
        // SAFETY: as above.
        unsafe {
            asm!("cp.async.mbarrier.arrive.shared::cta.b64 [{}];", in(reg32) self.0, options(nostack))
        }
    }

    /// Arrives, and has the phase wait for `bytes` too.
    #[inline(always)]
    pub fn expect(self, bytes: u32) {
        // SAFETY: as above.
        unsafe {
            asm!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", in(reg32) self.0, in(reg32) bytes, options(nostack));
        }
    }

    /// Arrives at this barrier in workgroup `rank`, if the cluster of `size` has that one.
    #[inline(always)]
    pub fn arrive_in(self, rank: u32, size: u32) {
        // SAFETY: as above.
        unsafe {
            asm!("{{ .reg .pred p; .reg .b32 r; setp.lt.u32 p, {1}, {2}; @p mapa.shared::cluster.u32 r, {0}, {1}; \
                @p mbarrier.arrive.shared::cluster.b64 _, [r]; }}",
                in(reg32) self.0, in(reg32) rank, in(reg32) size, options(nostack));
        }
    }
}

/// True in one lane of the wave, all of which calls it. The driver's compiler then knows that a copy
/// has one thread, and does not loop over the lanes to start it.
#[inline(always)]
pub fn is_elected() -> bool {
    let elected: u32;
    // SAFETY: it only compares.
    unsafe {
        asm!("{{ .reg .pred p; elect.sync _|p, -1; selp.u32 {}, 1, 0, p; }}", out(reg32) elected, options(nostack));
    }
    elected != 0
}

/// Waits for every thread of the cluster of `size` workgroups, and publishes new barriers to it.
#[inline(always)]
pub fn meet(size: u32) {
    // SAFETY: it only waits and orders accesses.
    unsafe {
        asm!("fence.mbarrier_init.release.cluster;", options(nostack));
        if size > 1 {
            asm!("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", options(nostack));
        }
    }
    super::barrier();
}

/// Keeps this workgroup's LDS alive until its cluster is done with it. Every thread calls it last.
#[inline(always)]
pub fn leave(size: u32) {
    if size > 1 {
        // SAFETY: it only waits.
        unsafe { asm!("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", options(nostack)) }
    }
}

/// The number of this workgroup's cluster, and its rank there. One that is launched in none is its own.
#[inline(always)]
pub fn cluster() -> [u32; 2] {
    let (number, rank);
    // SAFETY: it reads special registers.
    unsafe {
        asm!("mov.u32 {}, %clusterid.x; mov.u32 {}, %cluster_ctarank;", out(reg32) number, out(reg32) rank, options(pure, nomem, nostack));
    }
    [number, rank]
}

/// Tells the cluster that this thread has come so far, which is after it [met](meet) its own workgroup.
#[inline(always)]
pub fn greet_cluster() {
    // SAFETY: it only signals.
    unsafe { asm!("barrier.cluster.arrive.relaxed;", options(nostack)) }
}

/// Waits until every thread of the cluster has [come so far](greet_cluster).
#[inline(always)]
pub fn await_cluster() {
    // SAFETY: it only waits.
    unsafe { asm!("barrier.cluster.wait;", options(nostack)) }
}

/// Writes 16 bytes at offset `lds` in the LDS of workgroup `rank`, and completes on `barrier` there.
///
/// # Safety
/// That workgroup has [started](await_cluster), and waits for these bytes before it touches them or ends.
#[inline(always)]
pub unsafe fn send(rank: u32, lds: u32, [a, b, c, d]: [u32; 4], barrier: Barrier) {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("{{ .reg .b32 r, s; mapa.shared::cluster.u32 r, {1}, {0}; mapa.shared::cluster.u32 s, {2}, {0}; \
            st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [r], {{{3}, {4}, {5}, {6}}}, [s]; }}",
            in(reg32) rank, in(reg32) lds_address(lds), in(reg32) barrier.0,
            in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack));
    }
}

/// Starts to copy the box of `map` that starts at this `byte`, `row` and `tile`, to offset `lds` in the LDS of
/// the first `workgroups` of the cluster, or of this one alone if that is 1. It completes on
/// `barrier` in each. What lies outside the tensor is zero.
///
/// # Safety
/// `map` is a [`tensor_map!`], and nothing else touches those bytes until the barrier's phase ends.
#[inline(always)]
pub unsafe fn load_box(
    map: *mut u8,
    [byte, row, tile]: [u32; 3],
    lds: u32,
    barrier: Barrier,
    workgroups: u32,
    reuse: Reuse,
) {
    // SAFETY: as the caller promises.
    unsafe {
        if workgroups > 1 {
            asm!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster \
                [{}], [{}, {{{}, {}, {}}}], [{}], {};",
                in(reg32) lds_address(lds), in(reg64) map, in(reg32) byte, in(reg32) row, in(reg32) tile, in(reg32) barrier.0,
                in(reg16) (1u16 << workgroups) - 1, options(nostack));
        } else if reuse == Reuse::Once {
            asm!("{{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy; \
                cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint \
                [{}], [{}, {{{}, {}, {}}}], [{}], policy; }}",
                in(reg32) lds_address(lds), in(reg64) map, in(reg32) byte, in(reg32) row, in(reg32) tile, in(reg32) barrier.0,
                options(nostack));
        } else {
            asm!("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes \
                [{}], [{}, {{{}, {}, {}}}], [{}];",
                in(reg32) lds_address(lds), in(reg64) map, in(reg32) byte, in(reg32) row, in(reg32) tile, in(reg32) barrier.0,
                options(nostack));
        }
    }
}

/// Starts to copy `bytes` from `from` to offset `lds` in LDS, and completes on `barrier`. All three are multiples of 16.
///
/// # Safety
/// They are readable, and nothing else touches those in LDS until the barrier's phase ends.
#[inline(always)]
pub unsafe fn load_run(from: *mut u8, bytes: u32, lds: u32, barrier: Barrier, reuse: Reuse) {
    macro_rules! copy {
        ($policy:literal) => {
            asm!(concat!("{{ .reg .b64 policy; createpolicy.fractional.L2::", $policy, ".b64 policy; \
                cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [{}], [{}], {}, [{}], policy; }}"),
                in(reg32) lds_address(lds), in(reg64) from, in(reg32) bytes, in(reg32) barrier.0, options(nostack))
        };
    }
    // SAFETY: as the caller promises.
    unsafe { if reuse == Reuse::Once { copy!("evict_first") } else { copy!("evict_normal") } }
}

/// Starts to copy the word at `from` to offset `lds` in LDS, or 0 unless it `exists`.
///
/// # Safety
/// If it exists it is readable. Nothing else touches that word of LDS until it has landed.
#[inline(always)]
pub unsafe fn load_word(from: *mut u8, exists: bool, lds: u32) {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("cp.async.ca.shared.global [{}], [{}], 4, {};", in(reg32) lds_address(lds), in(reg64) from,
            in(reg32) if exists { 4u32 } else { 0 }, options(nostack));
    }
}

/// Waits for the rest of this team, which is the only one that calls it.
#[inline(always)]
pub fn team_barrier() {
    // SAFETY: it only waits.
    unsafe { asm!("bar.sync 3, 128;", options(nostack)) }
}

/// Waits until the other of two teams has passed the turn to this `team`.
#[inline(always)]
pub fn await_turn(team: u32) {
    // SAFETY: it only waits.
    unsafe { asm!("bar.sync {}, 256;", in(reg32) 1 + team, options(nostack)) }
}

/// Passes the turn from this `team` to the other.
#[inline(always)]
pub fn pass_turn(team: u32) {
    // SAFETY: it only signals.
    unsafe { asm!("bar.arrive {}, 256;", in(reg32) 2 - team, options(nostack)) }
}

/// Starts to copy `bytes` from offset `lds` in LDS to `to`. All three are multiples of 16.
///
/// # Safety
/// `to` is this thread's to write. The bytes in LDS are published, and stay until [`await_stores`].
#[inline(always)]
pub unsafe fn store_run(to: *mut u8, lds: u32, bytes: u32) {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("cp.async.bulk.global.shared::cta.bulk_group [{}], [{}], {};",
            in(reg64) to, in(reg32) lds_address(lds), in(reg32) bytes, options(nostack));
    }
}

/// Waits until this thread's stores have read LDS.
#[inline(always)]
pub fn await_stores() {
    // SAFETY: it only waits.
    unsafe {
        asm!("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;", options(nostack))
    }
}

/// Writes four blocks of 8 x 8 16-bit elements, of which each lane has a pair, as it has of sums.
/// Lane `i` gives the offset in LDS of row `i % 8` of block `i / 8`.
///
/// # Safety
/// The whole warp calls it, and the rows are its own.
#[inline(always)]
pub unsafe fn write_blocks(lds: u32, [a, b, c, d]: [u32; 4]) {
    // SAFETY: as the caller promises.
    unsafe {
        asm!("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{}], {{{}, {}, {}, {}}};", in(reg32) lds_address(lds),
            in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d, options(nostack));
    }
}

/// Gives each thread of this team `COUNT` registers, which is more than it started with if `GROWS`.
///
/// # Safety
/// The whole team calls it, and the workgroup's registers are enough for all teams' counts.
#[inline(always)]
pub unsafe fn set_registers<const GROWS: bool, const COUNT: u32>() {
    // SAFETY: as the caller promises.
    unsafe {
        if GROWS {
            asm!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT, options(nostack));
        } else {
            asm!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT, options(nostack));
        }
    }
}
