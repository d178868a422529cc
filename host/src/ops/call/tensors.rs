//! Checks a call's tensors against its kernel's parameters.

use ferrotile_device::parameter::{self, Class, Type};
use ferrotile_device::target::MAX_WINDOW_OFFSET;

use super::Call;
use crate::plan::MAX_WIDTH;
use crate::runtime::tensor::USE_PACKED;
use crate::types::error::require;
use crate::{Error, Result, Tensor};

/// The most rows of a matrix or a table.
const MAX_ROWS: usize = i32::MAX as usize;

/// The most rows of a matrix that a workgroup reaches through one window.
const TILE_ROWS: u64 = 256;

/// The tensor whose shape the others follow.
#[derive(Clone, Copy)]
pub(super) struct Leader<'a> {
    name: &'a str,
    dims: &'a [usize],
    /// The dimensions before its row, or before its matrix.
    pub(super) leading: &'a [usize],
    /// That matrix's rows, and the columns of one of its tiles.
    pub(super) tiles: Option<(usize, u32)>,
    pub(super) width: usize,
}

/// Whether a parameter's tensor has the leader's leading dimensions.
pub(super) fn has_rows(class: Class) -> bool {
    !matches!(class, Class::Columns | Class::Table | Class::RowTable | Class::RowTableMut)
}

/// The instance that has the tensors' types. Of several, it is that with the narrowest tiles that span the
/// first output, or else with the widest.
pub(super) fn choose(call: &Call<'_>) -> Result<usize> {
    let mut instances = Vec::from_iter(0..call.function.instances.len());
    for (at, (name, _, argument)) in call.parameters(0).enumerate() {
        let Some(found) = argument.tensor().map(|tensor| tensor.desc().dtype()) else { continue };
        let wanted = |&instance: &usize| call.function.instances[instance].1.parameters[at].1.dtype;
        if !instances.iter().any(|instance| wanted(instance) == found) {
            let mut names =
                Vec::from_iter(instances.iter().map(|instance| wanted(instance).to_string()));
            names.sort();
            names.dedup();
            return Err(Error::InvalidArgument(format!(
                "{name} is {found}, but the kernel takes {}",
                names.join(" or ")
            )));
        }
        instances.retain(|instance| wanted(instance) == found);
    }
    let rank = |&instance: &usize| {
        let mut outputs =
            call.parameters(instance).filter(|(_, declared, _)| declared.class == Class::TileMut);
        let spare = outputs.find_map(|(_, declared, given)| {
            Some(i64::from(declared.size) - *given.tensor()?.desc().dims().last()? as i64)
        });
        spare.map(|spare| (spare < 0, spare.abs()))
    };
    Ok(instances.into_iter().min_by_key(rank).unwrap_or(0))
}

impl<'a> Leader<'a> {
    pub(super) fn of(call: &'a Call<'_>, instance: usize, types: &[Type]) -> Result<Self> {
        let leader = parameter::leader(types).and_then(|at| call.parameters(instance).nth(at));
        let (name, declared, tensor) = (leader
            .and_then(|(name, declared, given)| Some((name, declared, given.tensor()?))))
        .expect("`#[kernel]` requires one");
        let dims = tensor.desc().dims();
        let (&width, leading) = dims.split_last().unwrap_or((&0, &[]));
        require!(
            (1..=MAX_WIDTH).contains(&width),
            "{name} has shape {dims:?}, but its last dimension must have from 1 to {MAX_WIDTH} elements"
        );
        if declared.class != Class::TileMut {
            return Ok(Self { name, dims, leading, tiles: None, width });
        }
        require!(!leading.is_empty(), "{name} has shape {dims:?}, but must have rows and columns");
        let (leading, rows) = leading.split_at(leading.len() - 1);
        Ok(Self { name, dims, leading, tiles: Some((rows[0], declared.size)), width })
    }

    /// Checks a tensor against its parameter, and against the leader's shape.
    pub(super) fn check(
        self,
        name: &str,
        Type { class, size, .. }: Type,
        tensor: &Tensor<'_>,
    ) -> Result<()> {
        let (desc, Self { leading, width, .. }) = (tensor.desc(), self);
        let (dims, rows) = (desc.dims(), self.tiles.map(|(rows, _)| rows));
        // What may have any length has its own.
        let own = |back: usize| dims.len().checked_sub(back).map_or(1, |at| dims[at]);
        let (outer, inner) = match class {
            Class::Table => (dims, [None; 2]),
            Class::Columns => (&[][..], [None, Some(width)]),
            Class::RowTable | Class::RowTableMut => (&[][..], [Some(own(2)), Some(width)]),
            Class::PerRow | Class::PerRowMut => {
                (leading, [rows, (dims.len() >= self.dims.len()).then_some(1)])
            }
            Class::PerGroupMut => (leading, [None, Some(width.div_ceil(size as usize))]),
            Class::Spans | Class::SpansMut | Class::Tile | Class::TileMut => {
                (leading, [rows, Some(own(1))])
            }
            Class::Tiles => (leading, [Some(own(2)), Some(own(1))]),
            _ => (leading, [None, Some(width)]),
        };
        let wanted = outer.iter().copied().chain(inner.into_iter().flatten());
        require!(
            dims.iter().copied().eq(wanted.clone()),
            "{name} has shape {dims:?}, but must have shape {:?}, since {} has shape {:?}",
            Vec::from_iter(wanted),
            self.name,
            self.dims
        );
        let (from, what) = match class {
            Class::Table | Class::Columns => (0, "it"),
            Class::PerRow | Class::PerRowMut => (leading.len(), "its rows"),
            _ => (dims.len() - 1, "its rows"),
        };
        require!(
            desc.is_packed_from(from),
            "{name} has strides {:?}, but {what} must be contiguous: {USE_PACKED}",
            desc.strides()
        );
        tensor.check_rows_of_bytes(name)?;
        let bytes = tensor.bytes().end - tensor.bytes().start;
        match class {
            Class::Table => require!(
                bytes <= MAX_WINDOW_OFFSET,
                "{name} has {bytes} bytes, and the limit for a table is {MAX_WINDOW_OFFSET}"
            ),
            Class::RowTable | Class::RowTableMut | Class::Tile | Class::TileMut | Class::Tiles => {
                require!(
                    own(2) <= MAX_ROWS && own(1) <= MAX_WIDTH,
                    "{name} has shape {dims:?}, and the limits are {MAX_ROWS} rows of {MAX_WIDTH} elements"
                )
            }
            Class::Spans | Class::SpansMut => require!(
                own(1) <= MAX_WIDTH,
                "{name} has shape {dims:?}, and the limit for a row is {MAX_WIDTH} elements"
            ),
            _ => {}
        }
        if let (Class::TileMut, Some((_, columns))) = (class, self.tiles) {
            let [found, wanted] =
                [own(1).div_ceil(size as usize), width.div_ceil(columns as usize)];
            require!(
                found == wanted,
                "{name} has {found} tiles along a row, but {} has {wanted}",
                self.name
            );
        }
        if matches!(class, Class::Tile | Class::TileMut | Class::Tiles) && desc.elements() > 0 {
            let strides =
                (0..dims.len() - 1).filter(|&dim| dims[dim] > 1).map(|dim| tensor.byte_stride(dim));
            let row_bits = own(1) as u64 * u64::from(desc.dtype().bits());
            require!(
                strides.fold(tensor.bytes().start, |all, stride| all | stride).is_multiple_of(16)
                    && row_bits.is_multiple_of(128),
                "{name} has shape {dims:?} and strides {:?}, but each of its rows must start and end at a multiple of 16 bytes",
                desc.strides()
            );
            let most = MAX_WINDOW_OFFSET / TILE_ROWS;
            require!(
                own(2) == 1 || tensor.byte_stride(dims.len() - 2) <= most,
                "{name}'s rows are more than {most} bytes apart"
            );
        }
        Ok(())
    }
}
