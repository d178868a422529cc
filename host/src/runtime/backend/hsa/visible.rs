//! HIP's choice of GPUs. The HSA runtime applies only `ROCR_VISIBLE_DEVICES`, but a shared node may
//! hand out its GPUs through either of the variables that HIP reads.

use std::fmt;

/// The first that is set counts, even if it is empty.
const VARIABLES: [&str; 2] = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];

pub(in crate::runtime::backend) struct Filter {
    variable: &'static str,
    list: String,
}

impl Filter {
    pub(super) fn from_environment() -> Option<Self> {
        VARIABLES.into_iter().find_map(|variable| {
            Some(Self { variable, list: std::env::var_os(variable)?.to_string_lossy().into() })
        })
    }

    /// The positions of the visible GPUs among those with these UUIDs, in the list's order. An entry
    /// is a position or the start of a UUID, and the first that names no GPU ends the list.
    pub(super) fn select(&self, uuids: &[String]) -> Vec<usize> {
        let position = |entry: &str| {
            uuids.iter().enumerate().position(|(index, uuid)| {
                entry == index.to_string() || entry.starts_with("GPU-") && uuid.starts_with(entry)
            })
        };
        let mut visible = Vec::new();
        for index in self.list.split(',').map_while(position) {
            if !visible.contains(&index) {
                visible.push(index);
            }
        }
        visible
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={:?}", self.variable, self.list)
    }
}
