//! Operations on the host's processors.

use crate::{Error, Result, norm};

/// # Safety
/// `problem` describes live host memory, held exclusively where it is written.
pub(crate) unsafe fn norm(_problem: &norm::Problem) -> Result<()> {
    Err(Error::Unavailable("the CPU has no norm".into()))
}
