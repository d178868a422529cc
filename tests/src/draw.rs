//! Seeded choices, for the property checks.

use fastrand::Rng;

use crate::Layout;

pub(crate) struct Draw(pub(crate) Rng);

impl Draw {
    pub(crate) fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    /// Layouts for `count` tensors. Half the time, all of them keep vectors aligned.
    pub(crate) fn layouts(&mut self, count: usize) -> Vec<Layout> {
        let unit = self.pick(&[1, 16]);
        let mut layout = |_| Layout {
            offset: unit * self.pick(&[0, 1, 2, 3, 5]),
            row_gap: unit * self.pick(&[0, 1, 6]),
            outer_gap: unit * self.pick(&[0, 0, 3]),
            transposed: self.one_in(3),
            flush: self.one_in(2),
            ..Layout::default()
        };
        (0..count).map(&mut layout).collect()
    }

    pub(crate) fn one_in(&mut self, times: u32) -> bool {
        self.0.u32(..times) == 0
    }
}
