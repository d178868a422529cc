//! Turns a cast into kernel launches.

use super::Problem;
use crate::backend::Gpu;
use crate::launch::Launch;
use crate::{Error, Result};

pub(crate) fn launches(
    _: &Problem,
    _: &Gpu,
    _: &mut dyn FnMut(&Launch) -> Result<()>,
) -> Result<()> {
    Err(Error::Unavailable("no kernels are built".into()))
}
