//! Named checks, and what runs them.

use std::sync::{Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use ferrotile::{DataType, Device, DeviceId, Error};

use crate::workload::{Workload, check_all};

/// How much a check costs. Running a tier runs those below it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Seconds in all, even on the emulator.
    Quick,
    /// About a minute in all on the emulator.
    Standard,
    /// Gigabytes of memory, or minutes on the emulator.
    Large,
}

type Body = dyn Fn(&Device) -> Result<()> + Send + Sync;

/// One promise, tested on whichever device it is given.
pub struct Check {
    /// A path such as `norm::smoke::f16`, which filters match against.
    pub name: String,
    /// What it costs.
    pub tier: Tier,
    body: Box<Body>,
}

impl Check {
    pub(crate) fn new(
        name: impl Into<String>,
        tier: Tier,
        body: impl Fn(&Device) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), tier, body: Box::new(body) }
    }

    /// The same check, with `group::` before its name.
    pub(crate) fn within(self, group: &str) -> Self {
        Self { name: format!("{group}::{}", self.name), ..self }
    }
}

/// Lists checks by tier. Each is named after its function, or is `name = body`.
macro_rules! checks {
    ($($tier:ident: $($name:ident $(= $body:expr)?),+;)+) => {
        vec![$($({
            $(let $name: fn(&Device) -> Result<()> = $body;)?
            Check::new(stringify!($name), Tier::$tier, $name)
        }),+),+]
    };
}
pub(crate) use checks;

/// The checks of all `groups`, each within its own.
pub(crate) fn grouped<const N: usize>(groups: [(&str, Vec<Check>); N]) -> Vec<Check> {
    let within =
        |(group, checks): (_, Vec<Check>)| checks.into_iter().map(move |it| it.within(group));
    groups.into_iter().flat_map(within).collect()
}

/// A check for each of `dtypes`, named after it.
pub(crate) fn for_each_type(
    name: &str,
    tier: Tier,
    dtypes: &[DataType],
    body: impl Fn(&Device, DataType) -> Result<()> + Copy + Send + Sync + 'static,
) -> Vec<Check> {
    let check = |&dtype| Check::new(format!("{name}::{dtype}"), tier, move |on| body(on, dtype));
    dtypes.iter().map(check).collect()
}

/// A check for each batch of seeds. Its name gives them, so running it again replays a failure.
pub(crate) fn seeded<W: Workload + 'static>(
    batches: &[(u64, u64, Tier)],
    draw: fn(&Device, u64) -> W,
) -> Vec<Check> {
    let check = |&(first, end, tier): &(u64, u64, _)| {
        Check::new(format!("seeds_{first}_to_{}", end - 1), tier, move |device| {
            check_all(device, (first..end).map(|seed| draw(device, seed)))
        })
    };
    batches.iter().map(check).collect()
}

/// Runs checks so that a fault in one cannot fail another: no two use an open device at once, and
/// one on which a check has failed is not used again.
pub struct Runner {
    id: DeviceId,
    idle: Mutex<Vec<Device>>,
}

impl Runner {
    /// Runs checks on `device`, and opens it again when it needs to.
    pub fn new(device: Device) -> Self {
        Self { id: device.info().id, idle: Mutex::new(vec![device]) }
    }

    /// Runs `check`. The error says what was wrong, and for which input.
    pub fn run(&self, check: &Check) -> Result<()> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = idle().pop();
        let device = reused.map_or_else(|| Device::open(self.id), Ok)?;
        (check.body)(&device)?;
        device.synchronize()?;
        idle().push(device);
        Ok(())
    }
}

/// Fails unless `outcome` is an invalid argument whose message mentions `cause`.
pub(crate) fn ensure_refused<T>(
    outcome: Result<T, impl Into<anyhow::Error>>,
    cause: &str,
) -> Result<()> {
    let Err(error) = outcome.map_err(Into::into) else { bail!("a bad {cause:?} was accepted") };
    ensure!(
        matches!(error.downcast_ref(), Some(Error::InvalidArgument(text)) if text.contains(cause)),
        "expected an invalid argument that mentions {cause:?}, but got: {error:#}"
    );
    Ok(())
}
