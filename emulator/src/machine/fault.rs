//! What can go wrong in a dispatch, and where.

use std::fmt;

/// Why a dispatch stopped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// The packet's kernel object is no descriptor of this code object.
    #[error("there is no kernel descriptor at {0:#x}")]
    UnknownKernel(u64),
    /// The grid or the workgroup is empty, or the workgroup is too large for the kernel.
    #[error("bad geometry: {0}")]
    BadGeometry(String),
    /// The packet asks for more LDS than there is, or less than the kernel declares.
    #[error("a group segment of {0} bytes is outside the kernel's static size to the whole LDS")]
    BadGroupSegment(u32),
    /// An instruction or a kernel feature that is illegal, or that the emulator does not model.
    #[error("unsupported: {0}")]
    Unsupported(String),
    /// The kernel executed `s_trap`. The text, which may be empty, is the last eight words that the
    /// wave sent with `s_ttracedata`, without the zero bytes in front.
    #[error("trap {0}{at}{1}", at = if .1.is_empty() { "" } else { " at " })]
    Trap(u16, String),
    /// A global access outside every region open to the GPU.
    #[error("{} {len} bytes at {address:#x} is outside every allocation", verb(*.write))]
    OutOfBounds {
        /// The first byte.
        address: u64,
        /// The size of the access.
        len: usize,
        /// Whether it was a store.
        write: bool,
    },
    /// A global access to a region that has been freed.
    #[error("{address:#x} is in an allocation that was freed")]
    UseAfterFree {
        /// The first byte.
        address: u64,
    },
    /// An LDS access past the workgroup's share.
    #[error("{len} bytes at LDS address {address:#x} are outside the workgroup's {size} bytes")]
    LdsOutOfBounds {
        /// The first byte.
        address: u32,
        /// The size of the access.
        len: usize,
        /// The size of the group segment.
        size: usize,
    },
    /// A value that nothing wrote has reached a store, an address or a branch.
    #[error("{0} depends on a register or memory that nothing wrote")]
    Uninitialised(&'static str),
    /// Two waves accessed the same LDS, one writing, with no barrier between.
    #[error(
        "race on LDS address {address:#x} with wave {other_wave}: one writes it, with no barrier between"
    )]
    LdsRace {
        /// The contested byte.
        address: u32,
        /// The wave that came first.
        other_wave: u32,
    },
    /// Two waves of a workgroup accessed the same global byte, one writing, with no barrier between.
    #[error(
        "race on global address {address:#x}: this wave {} it, and another wave of the workgroup {} \
         it, with no barrier between",
        action(*.write), action(*.other_write)
    )]
    WaveRace {
        /// The contested byte.
        address: u64,
        /// Whether this wave writes it.
        write: bool,
        /// Whether the other does.
        other_write: bool,
    },
    /// Two workgroups of a launch accessed the same global byte, one writing. It has no [`Site`].
    #[error(
        "race on global address {address:#x}: workgroup {workgroup:?} {} it, and another workgroup \
         of the launch {} it",
        action(*.write), action(*.other_write)
    )]
    WorkgroupRace {
        /// The one that ended later.
        workgroup: [u32; 3],
        /// The contested byte.
        address: u64,
        /// Whether that workgroup writes it.
        write: bool,
        /// Whether the other does.
        other_write: bool,
    },
    /// A wave came to a barrier without some of its work-items.
    #[error(
        "this barrier is reached with part of the wave masked off; every work-item must reach it"
    )]
    MaskedBarrier,
    /// The waves of a workgroup do not meet at one barrier.
    #[error("wave {absent_wave} does not reach this barrier")]
    DivergentBarrier {
        /// A wave that ended instead.
        absent_wave: u32,
    },
    /// On RDNA 4, a wave did not signal once and then wait once, or used shared data between.
    #[error("{0}")]
    SplitBarrier(&'static str),
    /// A WMMA ran with some lanes inactive.
    #[error("a WMMA needs every lane of the wave")]
    MaskedMatrix,
    /// On RDNA 3, the halves of a wave gave a WMMA different factors.
    #[error("{register} differs between the halves of the wave, which must hold the same factor")]
    UnequalHalves {
        /// The register's name.
        register: String,
    },
    /// A wave came to a barrier without waiting for its LDS writes.
    #[error("an LDS write is still in flight at this barrier; it needs s_waitcnt lgkmcnt")]
    UnfinishedLdsWrite,
    /// LDS was accessed while a load straight into it could still be in flight.
    #[error(
        "a load into LDS address {address:#x} is still in flight; its wave needs s_waitcnt vmcnt, and \
         any other a barrier after that"
    )]
    UnfinishedLdsLoad {
        /// The contested byte.
        address: u32,
    },
    /// A register was used while a load into it could still be in flight.
    #[error("{register} is used before the s_waitcnt for its load")]
    MissingWait {
        /// The register's name.
        register: String,
    },
    /// An instruction names a register that the descriptor does not allocate.
    #[error("{register} is beyond the registers in the kernel descriptor")]
    RegisterOutOfRange {
        /// The register's name.
        register: String,
    },
    /// The runtime asked the dispatch to stop.
    #[error("cancelled")]
    Cancelled,
}

fn verb(write: bool) -> &'static str {
    if write { "a store of" } else { "a load of" }
}

fn action(write: bool) -> &'static str {
    if write { "writes" } else { "reads" }
}

/// A fault, before the run loop has added where it happened.
pub(super) struct Stop {
    pub kind: FaultKind,
    pub lane: Option<usize>,
}

pub(super) type Step<T = ()> = Result<T, Box<Stop>>;

impl FaultKind {
    #[cold]
    pub(super) fn in_wave(self) -> Box<Stop> {
        Box::new(Stop { kind: self, lane: None })
    }

    #[cold]
    pub(super) fn in_lane(self, lane: usize) -> Box<Stop> {
        Box::new(Stop { kind: self, lane: Some(lane) })
    }
}

/// Fails if any lane is in `tainted`. `sink` says what the value was used for.
#[inline(always)]
pub(super) fn require_written(tainted: u64, sink: &'static str) -> Step {
    match tainted {
        0 => Ok(()),
        _ => Err(FaultKind::Uninitialised(sink).in_lane(tainted.trailing_zeros() as usize)),
    }
}

/// The instruction that faulted, and who ran it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The instruction's address in the ELF, as a disassembler shows it.
    pub address: u64,
    /// The instruction as assembly.
    pub instruction: String,
    /// The workgroup's id.
    pub workgroup: [u32; 3],
    /// The wave's index in its workgroup.
    pub wave: u32,
    /// The lane, unless the whole wave is at fault.
    pub lane: Option<u32>,
}

/// A failed dispatch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// The kernel's name, or nothing if the packet named none.
    pub kernel: String,
    /// Where it happened, unless the dispatch never started or no one instruction is to blame.
    pub site: Option<Box<Site>>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.kernel.is_empty() {
            write!(f, "kernel {}", self.kernel)?;
            if let Some(site) = &self.site {
                let Site { address, instruction, workgroup, wave, lane } = &**site;
                write!(
                    f,
                    " at {address:#x} ({instruction}), workgroup {workgroup:?}, wave {wave}"
                )?;
                if let Some(lane) = lane {
                    write!(f, ", lane {lane}")?;
                }
            }
            write!(f, ": ")?;
        }
        self.kind.fmt(f)
    }
}

impl std::error::Error for Fault {}
