//! Which tile of `c` each workgroup computes.

/// Tiles are numbered down the columns of bands of this many rows, so that the workgroups which
/// run together cover a block, and share its rows of `a` and `b` in cache.
const BAND: u32 = 8;

/// The number of the tile that `workgroup` computes, among `count`.
///
/// Workgroups go to the `dies` in turn, and each die has its own cache. So each die takes a run of
/// consecutive tiles.
#[inline(always)]
pub fn number_of(workgroup: u32, count: u32, dies: u32) -> u32 {
    let die = workgroup % dies;
    die * (count / dies) + die.min(count % dies) + workgroup / dies
}

/// The row and column of the tile with this `number`, among so many `rows` and `columns` of them.
#[inline(always)]
pub fn tile_at(number: u32, [rows, columns]: [u32; 2]) -> [u32; 2] {
    let top = number / columns.max(1) / BAND * BAND;
    let (height, within) = ((rows - top).clamp(1, BAND), number - top * columns);
    let column = if height == BAND { within / BAND } else { within / height };
    [top + within - column * height, column]
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;

    fn tile_of(workgroup: u32, grid: [u32; 2], dies: u32) -> [u32; 2] {
        super::tile_at(super::number_of(workgroup, grid[0] * grid[1], dies), grid)
    }

    #[test]
    fn every_tile_is_computed_once() {
        for (rows, columns) in (1..20).flat_map(|rows| (1..20).map(move |columns| (rows, columns)))
        {
            for dies in [1, 8] {
                let tiles: BTreeSet<_> = (0..rows * columns)
                    .map(|index| tile_of(index, [rows, columns], dies))
                    .collect();
                assert_eq!(tiles.len() as u32, rows * columns);
                assert!(tiles.iter().all(|&[row, column]| row < rows && column < columns));
            }
        }
    }

    #[test]
    fn each_die_takes_a_square_block() {
        for die in 0..8 {
            let tiles = || (die..512).step_by(8).map(|index| tile_of(index, [16, 32], 8));
            let distinct = |axis: usize| tiles().map(|tile| tile[axis]).collect::<BTreeSet<_>>();
            assert_eq!([distinct(0).len(), distinct(1).len()], [8, 8]);
        }
    }
}
