//! Prefetching, whose only effect is on time. Where it launches, a stray access would fault.

use ferrotile::Prefetch;

use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default());
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    for sizes in [[0, 1], [5000, 70_001], [1 << 20, 33 << 20]] {
        let [first, second] = [device.zeros::<u8>(sizes[0])?, device.zeros(sizes[1])?];
        let mut plan =
            Prefetch::new([first.view(&sizes[..1])?, second.view(&sizes[1..])?]).plan(device)?;
        plan.run()?;
        launched.record_all(&internal::launches(&plan)?);
        ensure!(first.to_vec()?.iter().all(|&byte| byte == 0), "it has written to a tensor");
    }
    let matrix = device.zeros::<u8>(8)?;
    let apart = || matrix.view_as(TensorDesc::strided(U8, &[2, 2], &[4, 1])?);
    ensure_refused(
        Prefetch::new([apart()?, apart()?]).run(device).map_err(anyhow::Error::from),
        "the first tensor",
    )
}
