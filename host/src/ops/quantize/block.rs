//! Which elements share a scale.

use crate::Result;
use crate::types::error::require;

/// The elements that share a scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Block {
    /// Those along the last dimension.
    #[default]
    Row,
    /// All of them.
    Tensor,
    /// This many rows and columns of the last two dimensions. Blocks at the edges may be smaller.
    Tile(usize, usize),
}

impl Block {
    /// The blocks of MXFP8 and MXFP4, whose scales are E8M0.
    pub const MX: Self = Self::Tile(1, 32);

    /// The shape of the scales of a tensor of shape `dims`, which has as many dimensions.
    ///
    /// ```
    /// assert_eq!(ferrotile::Block::Tile(128, 128).scale_dims(&[576, 7168])?, [5, 56]);
    /// # Ok::<(), ferrotile::Error>(())
    /// ```
    pub fn scale_dims(self, dims: &[usize]) -> Result<Vec<usize>> {
        if let Self::Tile(rows, columns) = self {
            require!(rows > 0 && columns > 0, "a block is {rows} x {columns}, but cannot be empty");
        }
        let blocks = |(dim, &len): (usize, &usize)| match (self, dims.len() - dim) {
            (Self::Tensor, _) | (Self::Row, 1) => 1,
            (Self::Tile(_, side), 1) | (Self::Tile(side, _), 2) => len.div_ceil(side),
            _ => len,
        };
        Ok(dims.iter().enumerate().map(blocks).collect())
    }
}
