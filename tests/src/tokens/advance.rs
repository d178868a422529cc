//! The bookkeeping between steps.

use ferrotile::Advance;

use super::{integers, signed};
use crate::prelude::*;

pub(super) fn checks() -> Vec<Check> {
    checks! {
        Quick: forms = |device| cover(device, &mut Launched::default()), errors;
    }
}

/// Each sequence's length, and the slot of its next token in the pages 7, -1 and 2^30, of 4 slots each.
const SLOTS: [(i64, i64); 7] =
    [(0, 28), (3, 31), (4, -1), (8, -1), (12, -1), (-1, -1), (i32::MAX as i64, -1)];
const ROWS: usize = SLOTS.len();

#[derive(Clone, Copy, Debug)]
struct Advanced {
    page_size: usize,
    /// The length of the logs, if there are any.
    ring: Option<usize>,
}

impl Workload for Advanced {
    fn inputs(&self) -> Result<Vec<Array>> {
        let mut inputs = vec![integers(S32, &[ROWS, 3], [7, -1, 1 << 30].repeat(ROWS))];
        if self.ring.is_some() {
            inputs.extend([
                integers(S32, &[ROWS], 100..100 + ROWS as i64),
                Array::normal(F32, &[ROWS], (0.0, 1.0), 0)?,
            ]);
        }
        inputs.push(integers(S32, &[ROWS], SLOTS.map(|it| it.0)));
        Ok(inputs)
    }

    fn outputs(&self) -> Result<Vec<TensorDesc>> {
        let logs = self
            .ring
            .into_iter()
            .flat_map(|ring| [S32, F32].map(|it| TensorDesc::packed(it, &[ROWS, ring])));
        Ok([S32; 3]
            .map(|it| TensorDesc::packed(it, &[ROWS]))
            .into_iter()
            .chain(logs)
            .collect::<Result<_, _>>()?)
    }

    fn plan<'a>(&self, device: &'a Device, mut on: Views<'a>) -> Result<Plan<'a>> {
        let mut advance =
            Advance::new([on.output(), on.output(), on.output()], on.input(), self.page_size);
        if self.ring.is_some() {
            advance = advance.log([on.input(), on.input()], [on.output(), on.output()]);
        }
        Ok(advance.plan(device)?)
    }

    fn verify(&self, _: &Device, inputs: &[Array], outputs: &[Array]) -> Result<()> {
        let expected = [
            SLOTS.map(|it| (it.0 + 1).min(i32::MAX.into())),
            SLOTS.map(|it| it.0),
            SLOTS.map(|it| it.1),
        ];
        ensure_same(&expected.map(|it| integers(S32, &[ROWS], it)), &outputs[..3])?;
        for (drawn, log) in inputs[1..].iter().zip(&outputs[3..]) {
            let (drawn, ring) = (signed(drawn), log.dims[1]);
            for (at, got) in signed(log).into_iter().enumerate() {
                let is_written = SLOTS[at / ring].0 as u32 as usize % ring == at % ring;
                ensure!(
                    got == if is_written { drawn[at / ring] } else { 0x5a5a_5a5a },
                    "a log has {got} at {at}"
                );
            }
        }
        Ok(())
    }

    fn overwritten(&self, output: usize) -> Option<usize> {
        (output == 0).then_some(if self.ring.is_some() { 3 } else { 1 })
    }

    fn poison(&self, _: &[Array]) -> Option<u8> {
        Some(0x5a)
    }
}

pub(super) fn cover(device: &Device, launched: &mut Launched) -> Result<()> {
    [None, Some(0), Some(5)].into_iter().try_for_each(|ring| {
        let case = Advanced { page_size: 4, ring };
        case.check_on(device, &case.inputs()?, &[Layout::padded(3), Layout::shifted(1)], launched)
            .map(drop)
    })
}

fn errors(device: &Device) -> Result<()> {
    ensure_refused(Advanced { page_size: 0, ring: None }.check(device), "page_size is 0")
}
