//! Which of CK's kernels, and what its generator calls it.

use super::Type;

/// CK reads longer rows twice, and cannot quantise them.
pub const LONGEST_ON_CHIP: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
pub enum Norm {
    Layer,
    AddLayer,
    AddLayerSmoothS8,
    /// Built to truncate bf16, which is CK's default and its cheapest form.
    Rms,
}

/// The kernel that CK's dispatcher picks for aligned rows. `columns` is one of the lengths that CK
/// has a tile for, or more than [`LONGEST_ON_CHIP`].
#[derive(Clone, Copy)]
pub struct Instance {
    pub norm: Norm,
    pub x: Type,
    pub columns: usize,
}

impl Instance {
    pub fn y(self) -> Type {
        if self.norm == Norm::AddLayerSmoothS8 { Type::S8 } else { self.x }
    }

    pub fn adds_residual(self) -> bool {
        matches!(self.norm, Norm::AddLayer | Norm::AddLayerSmoothS8)
    }

    pub fn truncates(self) -> bool {
        self.norm == Norm::Rms && self.x == Type::Bf16
    }

    /// The example's folder, and the start of its generated files' names.
    pub fn family(self) -> (&'static str, &'static str) {
        match self.norm {
            Norm::Rms => ("10_rmsnorm2d", "rmsnorm2d_fwd"),
            _ => ("02_layernorm2d", "layernorm2d_fwd"),
        }
    }

    /// The rest of the name of the generated file, whose first kernel this is.
    pub fn name(self) -> String {
        let x = if self.x == Type::F16 { "fp16" } else { "bf16" };
        let n =
            if self.columns > LONGEST_ON_CHIP { "big".into() } else { self.columns.to_string() };
        match self.norm {
            Norm::Layer => format!("{x}_n{n}"),
            Norm::AddLayer => format!("{x}_n{n}_pras"),
            Norm::AddLayerSmoothS8 => format!("{x}_int8_n{n}_pras_dquant"),
            Norm::Rms => format!("{x}_n{n}_nsm"),
        }
    }
}
