//! What the planner needs to know of a norm.

use super::{Norm, Options, Problem};
use crate::plan::{self, Operation, Role, Words};
use crate::runtime::backend::Gpu;
use crate::runtime::launch::Visit;
use crate::{Device, Result};

impl Operation for Norm<'_> {
    const NAME: [u8; 4] = *b"norm";

    fn roles(&self) -> impl AsRef<[Role<'_>]> {
        let statistic =
            |at: usize| if self.options.are_given[at] { Role::input } else { Role::output };
        [
            Role::input("x", &self.x),
            Role::input("x_bias", &self.x_bias),
            Role::input("residual", &self.residual),
            Role::input("weight", &self.weight),
            Role::input("bias", &self.bias),
            Role::input("smooth_scale", &self.smooth_scale),
            Role::input("static_scale", &self.static_scale),
            Role::output("y", &self.y).or_in_place_of("x"),
            Role::output("residual_out", &self.residual_out).or_in_place_of("residual"),
            Role::output("scale", &self.scale),
            statistic(0)("mean", &self.mean),
            statistic(1)("inv_std", &self.inv_std),
        ]
    }

    fn options(&self, words: &mut Words) {
        let Options {
            axes,
            rms,
            eps,
            weight_offset,
            round_residual,
            round_before_weight,
            welford,
            two_pass,
            fast_div,
            are_given,
            quant_group,
            quant_max,
            scale_rule,
        } = self.options;
        words.flags([
            rms,
            round_residual,
            round_before_weight,
            welford,
            two_pass,
            fast_div,
            are_given[0],
            are_given[1],
            quant_group.is_some(),
            quant_max.is_some(),
        ]);
        words.word(axes as u64);
        words.word(quant_group.unwrap_or(0) as u64);
        words.word(scale_rule as u64);
        words.float(eps);
        words.float(weight_offset);
        words.float(quant_max.unwrap_or(0.0));
    }

    fn validate(&self, device: &Device) -> Result<Box<dyn plan::Problem>> {
        Ok(Box::new(Problem::new(self, device)?))
    }
}

impl plan::Problem for Problem {
    fn launches(&self, gpu: &Gpu, visit: Visit<'_>) -> Result<()> {
        super::launches::launches(self, gpu, visit)
    }

    unsafe fn run_on_cpu(&self, _step: u64) -> Result<plan::Progress> {
        // SAFETY: the caller's.
        unsafe { super::cpu::norm(self) };
        Ok(plan::Progress::Done)
    }
}
