//! The weights in a checkpoint's tensors, of which one may stack all of a block's experts.

use ferrotile_models::files::Entry;

/// What becomes of stacked experts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stacks {
    Left,
    /// They are `[E, N, K]`, with gate's rows before up's, and the loader also takes a layer for each.
    Split,
    /// The same, but they are Llama 4's `[E, K, N]`.
    Transposed,
    /// They are gpt-oss's `[E, K, N]`, and stay stacked in a layout that has no other layers.
    Blocks,
}

/// Matrices that are quantised under one name.
#[derive(Clone)]
pub struct Weight {
    /// Its shape is `[N, K]` or `[E, N, K]`, however they are stored.
    pub entry: Entry,
    /// If they are stored by columns, the elements from one column to the next.
    pub pitch: Option<usize>,
}

impl Stacks {
    /// The weights that `entry` holds, under the names by which they would be quantised.
    pub fn weights(self, entry: &Entry) -> Vec<Weight> {
        let (module, own) = entry.name.rsplit_once('.').unwrap_or_default();
        let layers: &[_] = match own {
            "weight" if entry.shape.len() == 2 => return vec![entry.into()],
            _ if !module.ends_with(".experts") || entry.elements() == 0 => return Vec::new(),
            "gate_up_proj" => &["gate_proj", "up_proj"],
            "down_proj" => &["down_proj"],
            _ => return Vec::new(),
        };
        let (experts, rows, k, pitch) = match (self, &entry.shape[..]) {
            (Self::Split, &[experts, rows, k]) => (experts, rows, k, None),
            (Self::Transposed, &[experts, k, rows]) => (experts, rows, k, Some(rows)),
            (Self::Blocks, &[experts, k, n]) => {
                let entry = Entry { shape: vec![experts, n, k], ..entry.clone() };
                return vec![Weight { entry, pitch: Some(n) }];
            }
            _ => return Vec::new(),
        };
        let (n, step) = (rows / layers.len(), if pitch.is_some() { 1 } else { k });
        let weight = |expert: usize, at: usize| {
            let name = format!("{module}.{expert}.{}.weight", layers[at]);
            let position = entry.position + entry.bytes_of(expert * rows * k + at * n * step);
            Weight { entry: Entry { name, dtype: entry.dtype, shape: vec![n, k], position }, pitch }
        };
        let experts = (0..experts).filter(|_| rows.is_multiple_of(layers.len()));
        experts.flat_map(|expert| (0..layers.len()).map(move |at| weight(expert, at))).collect()
    }
}

impl From<&Entry> for Weight {
    fn from(entry: &Entry) -> Self {
        Self { entry: entry.clone(), pitch: None }
    }
}

/// The matrices, N and K of a weight.
pub fn sides(weight: &Entry) -> [usize; 3] {
    match weight.shape[..] {
        [experts, n, k] => [experts, n, k],
        _ => [1, weight.shape[0], weight.shape[1]],
    }
}

/// The layer that has it.
pub fn layer_of(weight: &Entry) -> &str {
    weight.name.strip_suffix(".weight").unwrap_or(&weight.name)
}
