//! What the host gives for each kind of tensor, and for each way in which workgroups share their work.
//!
//! Steps and strides count bytes.

use crate::format::{Codec, Conversion};
use crate::geometry::Geometry;
use crate::scale::{Codes, Scaler};

/// Where a tensor starts, or null.
#[cfg(gpu)]
pub type Address = *mut u8;
/// Where a tensor starts, or null.
#[cfg(not(gpu))]
pub type Address = Option<crate::entry::Operand>;

arguments! {
    /// A tensor with something for each row.
    pub struct Place {
        /// Where the first row's is.
        start: Address,
        /// To the next along each of the grid's first two dimensions.
        steps: [u64; 2],
    }
}

arguments! {
    /// Something with a length of its own.
    pub struct Counted {
        /// Where it is.
        place: Place,
        /// Its elements, or the rows of a table.
        len: u32,
    }
}

arguments! {
    /// Elements that are read by index, all within a window.
    pub struct Listed {
        /// The first.
        start: Address,
        /// How many there are.
        len: u32,
    }
}

arguments! {
    /// Rows that are chosen by index.
    pub struct Lines {
        /// The first.
        start: Address,
        /// To the next.
        stride: u64,
        /// How many there are, and their columns.
        size: [u32; 2],
    }
}

arguments! {
    /// A matrix for each position along the grid's second and third dimensions.
    pub struct Matrices {
        /// The first, whose rows are whole, aligned 16 bytes, and 256 of which lie within a window.
        first: Lines,
        /// To the next along each of those dimensions.
        steps: [u64; 2],
    }
}

arguments! {
    /// The scales of rows.
    pub struct Scales {
        /// Where each row's first is.
        place: Place,
        /// From one piece's to the next's.
        piece_step: u64,
        /// From one group's to the next.
        group_step: u32,
        /// The columns that share one: a power of two that the row's threads cover, or 0 for a piece.
        group: u32,
        /// Their type and rule.
        scaler: Scaler,
    }
}

arguments! {
    /// A tensor with heads for each token.
    pub struct Headed {
        /// Where each token's first is.
        place: Place,
        /// From one head to the next.
        head_step: u64,
    }
}

arguments! {
    /// An index for each token.
    pub struct Positions {
        /// Words that hold them, or null if a token's place is its index.
        words: Address,
        /// The first token's place, which counts those words, and its steps along the grid.
        places: [u64; 3],
        /// Whether an index has two words.
        is_wide: bool,
    }
}

arguments! {
    /// Each token's slot in a cache. A cache is [`Headed`], with steps to the next slot and the next page.
    /// A ragged kernel that has slots takes runs of one token.
    pub struct Slots {
        /// Integers of one word or two, or null for no cache.
        indices: Place,
        /// The slots in a page, and in all.
        counts: [u32; 2],
    }
}

arguments! {
    /// Rows whose numbers a kernel can ask for. Each has at least a wave.
    pub struct Numbered {
        /// The rows.
        geometry: Geometry,
        /// The first one's number, and its steps along the grid's two dimensions.
        numbers: [u64; 3],
    }
}

arguments! {
    /// Rows that are cut into pieces, which lie along the grid's third dimension.
    pub struct Pieces {
        /// The rows of one piece.
        geometry: Geometry,
        /// The pieces that have its width.
        whole: u32,
        /// The columns of the one after them.
        last_width: u32,
    }
}

arguments! {
    /// One long row of whole, aligned vectors, of which each workgroup takes as much as it holds.
    pub struct Run {
        /// Its columns.
        len: u32,
    }
}

impl Run {
    /// The threads of a workgroup.
    pub const THREADS: u32 = 256;
}

arguments! {
    /// Rows of which a workgroup takes every so many, one after another. Pieces of them may lie along the
    /// grid's third dimension.
    pub struct Walk {
        /// How many there are.
        rows: u64,
        /// Their columns.
        columns: u32,
        /// The columns of a whole piece.
        width: u32,
        /// The threads that share a row: a power of two up to a wave, or else whole waves.
        lanes: u32,
        /// The rows that a workgroup takes at once: a power of two, and 1 if they are wider than a wave.
        workgroup_rows: u32,
        /// The workgroups along the grid's first dimension.
        workgroups: u32,
    }
}

impl Walk {
    /// The most threads in a workgroup.
    pub const THREADS: u32 = 512;
}

arguments! {
    /// Rows of which a workgroup of [`Walk::THREADS`] walks through a few columns, which lie along the
    /// grid's first dimension. Batches lie along its second.
    pub struct Strips {
        /// The rows in a batch.
        rows: u32,
        /// Their columns.
        columns: u32,
    }
}

impl Strips {
    /// The columns that a workgroup takes.
    pub const COLUMNS: u32 = 32;
}

arguments! {
    /// The heads of two tensors. Runs of tokens lie along the grid's first two dimensions. Along its third,
    /// each workgroup takes some of a run's heads in the order of their tokens, the first tensor's first.
    /// Any workgroups after the second's take a third tensor of that one's shape.
    pub struct Tokens {
        /// The tokens along the grid's first dimension.
        tokens: u32,
        /// The tokens in a run. More than 1 are within a window's reach, and so are all rows of tables.
        run_tokens: u32,
        /// 1 if a thread also takes the head that is half of its token's further on, and otherwise 0.
        doubles: u32,
        /// What is added to the position along the grid's third dimension.
        first_layer: u32,
        /// The positions along it that take each tensor.
        layers: [u32; 2],
        /// The heads of each tensor.
        heads: [u32; 2],
        /// The heads that a workgroup takes, which is 1 if they are wider than a wave.
        workgroup_heads: u32,
        /// The threads that share a head: a power of two.
        lanes: u32,
        /// The columns of a head.
        width: u32,
    }
}

arguments! {
    /// Threads that find their own work, in one-dimensional workgroups.
    pub struct Threads {}
}

arguments! {
    /// Workgroups of one wave, which take turns to prefetch pieces while the launches before them end.
    pub struct Paced {
        /// How many there are.
        workgroups: u32,
        /// The bytes of a piece.
        piece: u32,
        /// The cycles from one of a workgroup's pieces to its next.
        interval: u32,
    }
}

arguments! {
    /// Pieces of a tensor, evenly spaced.
    pub struct Spread {
        /// The first.
        start: Address,
        /// To the next.
        step: u64,
        /// How many there are.
        count: u32,
    }
}

arguments! {
    /// The tiles of an output, which lie along the grid's first dimension. Matrices lie along the others.
    pub struct Tiled {
        /// Its rows and columns.
        size: [u32; 2],
        /// The columns of a tile.
        width: u32,
        /// The first matrix's number, and its steps along those two dimensions.
        numbers: [u64; 3],
    }
}

/// The copy engine's descriptions of two tensors. They are a kernel's first arguments, where the back end puts them.
#[cfg(any(not(gpu), processor = "sm_90"))]
#[derive(Clone, Copy)]
pub struct Maps(pub [Address; 2]);

#[cfg(any(not(gpu), processor = "sm_90"))]
impl crate::entry::Argument for Maps {
    const KINDS: crate::entry::Kinds =
        crate::entry::Kinds::one(crate::entry::Kind::TensorMap).repeated(2);

    #[cfg(not(gpu))]
    fn write(self, to: &mut crate::entry::Writer<'_>) {
        crate::entry::Argument::write(self.0, to);
    }

    #[cfg(gpu)]
    crate::read_as!(Threads, |_, _| Self([
        crate::arch::bulk::tensor_map::<0>(),
        crate::arch::bulk::tensor_map::<1>()
    ]));
}

arguments! {
    struct Rounding {
        key: u64,
        codecs: [Codec; 2],
        saturate: bool,
        is_stochastic: bool,
    }
}

passed_as! {
    bool as u32: |flag| flag.into(), |word| word != 0;
    i32 as u32: |value| value.cast_unsigned(), |word| word.cast_signed();
    i64 as u64: |value| value.cast_unsigned(), |word| word.cast_signed();
    Scaler as u32: |Scaler(word)| word, |word| Scaler(word);
    Codes as u32: |Codes(word)| word, |word| Codes(word);
    Codec as u32: |codec| codec.to_word(), |word| Codec::from_word(word);
    Conversion as Rounding:
        |Conversion { from, to, saturate, noise }| Rounding {
            key: noise.map_or(0, |noise| noise.key), codecs: [from, to], saturate, is_stochastic: noise.is_some(),
        },
        |Rounding { key, codecs: [from, to], saturate, is_stochastic }| Conversion {
            from, to, saturate, noise: is_stochastic.then_some(crate::format::Noise { key }),
        };
}

/// The types that arguments are declared with. On a GPU they are the verbs' views, and on the host what
/// it gives for those.
#[cfg(gpu)]
pub mod views {
    #[cfg(processor = "sm_90")]
    pub(crate) use crate::tile::expert::Spread;
    pub(crate) use crate::tile::expert::{Any, HeadsIn, HeadsOut, Lookup, Positions, Scales};
    pub(crate) use crate::tile::expert::{Paged, Slots};
    pub(crate) use crate::tile::matrix::{
        Addend, BlockScales, ColumnTerms, Left, Output, Reader, Right, RowTerms,
    };
    pub(crate) use crate::tile::{Columns, Element, Float, PerRowMut, Rows, RowsMut, Table};
    pub(crate) use crate::tile::{RowTable, RowTableMut, Shared, Spans, SpansMut};
}

/// The types that arguments are declared with. On a GPU they are the verbs' views, and on the host what
/// it gives for those.
#[cfg(not(gpu))]
pub mod views {
    use super::{Address, Counted, Headed, Lines, Listed, Place};
    pub use super::{Positions, Scales, Slots, Spread};
    use crate::entry::{Argument, Kinds, Writer};
    pub use crate::matrix::{
        Floats as Addend, Floats as Output, Terms as ColumnTerms, Terms as RowTerms,
    };

    /// Lets an alias ignore its parameter.
    pub trait Ignored<Given> {
        /// `Given`.
        type It;
    }

    impl<T, Given> Ignored<Given> for T {
        type It = Given;
    }

    macro_rules! given {
        ($($given:ty: $($view:ident)*;)*) => {$($(
            /// What the host gives for the view of this name.
            pub type $view<T> = <T as Ignored<$given>>::It;
        )*)*};
    }

    given! {
        Place: Rows RowsMut PerRowMut;
        Address: Columns;
        Listed: Table;
        Counted: Spans SpansMut;
        Lines: Lookup RowTable RowTableMut;
        Headed: HeadsIn HeadsOut Paged;
        crate::matrix::Panels: Left Right;
    }

    /// What the host gives for the view of this name.
    pub type BlockScales = [crate::matrix::Panels; 2];

    /// What the host gives for the view of this name: nothing but room in the launch's LDS.
    pub type Shared<const LEN: u32> = super::Threads;

    /// A tensor that may be missing, or hold another type than it is declared with.
    #[derive(Clone, Copy)]
    pub struct Any<V>(pub V);

    impl<V> From<V> for Any<V> {
        fn from(view: V) -> Self {
            Self(view)
        }
    }

    macro_rules! sized {
        ($($given:ty: |$view:ident| $start:expr;)*) => {$(
            impl Argument for Any<$given> {
                const KINDS: Kinds = <$given>::KINDS;

                fn write(self, to: &mut Writer<'_>) {
                    let Self($view) = self;
                    to.size($start);
                    $view.write(to);
                }
            }
        )*};
    }

    sized! {
        Place: |view| view.start;
        Slots: |view| view.indices.start;
        Lines: |view| view.start;
        Address: |view| view;
    }
}
