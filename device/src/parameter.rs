//! What an application's `#[kernel]`, the build and the host agree on.

use crate::abi::{Address, Counted, Lines, Listed, Matrices, Place};
use crate::entry::{Argument, Kinds};
use crate::format::DataType;
use crate::geometry::{self, VECTORS};
#[cfg(not(gpu))]
use crate::{abi::Numbered, abi::Tiled, target::Target};

/// The most threads in a workgroup of rows. Twice as many would leave each too few registers.
pub const WORKGROUP: u32 = 512;

/// The most parameters after the first.
pub const MAX_PARAMETERS: usize = 12;

/// The most bytes that a kernel's `Shared` parameters take together.
pub const MAX_SHARED_BYTES: u32 = 32 << 10;

/// The same for its `Tiles`: all the LDS of the smallest target.
pub const MAX_TILES_BYTES: u32 = 64 << 10;

/// The rows of a tile that a wave holds.
pub const WAVE_ROWS: u32 = 16;

/// One of the compiled forms that every kernel of rows has.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    /// What follows the kernel's name in the entry point's.
    pub suffix: &'static str,
    /// The vectors that a thread holds.
    pub vectors: u32,
    /// Whether rows may start at any element, and end inside a vector.
    pub ragged: bool,
    /// Whether rows may be wider than what the threads hold.
    pub streams: bool,
}

/// The forms, of which the host takes the first that can do the work.
pub const FORMS: [Form; 5] = [
    Form { suffix: "__short", vectors: 1, ragged: false, streams: false },
    Form { suffix: "__whole", vectors: VECTORS, ragged: false, streams: false },
    Form { suffix: "__ragged", vectors: VECTORS, ragged: true, streams: false },
    Form { suffix: "__wide", vectors: VECTORS, ragged: false, streams: true },
    Form { suffix: "__wide_ragged", vectors: VECTORS, ragged: true, streams: true },
];

impl Form {
    /// The LDS of a workgroup.
    pub const fn lds_bytes(self, types: &[Type]) -> u32 {
        geometry::lds_bytes(self.streams) + lds_bytes(types)
    }
}

macro_rules! classes {
    ($($given:ty: $($class:ident)*;)*) => {
        /// What a parameter is, named as its type in `tile` is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "each is documented at that type")]
        pub enum Class {
            $($($class,)*)*
        }

        impl Class {
            /// Every class, in the order of their discriminants.
            pub const ALL: &[Self] = &[$($(Self::$class,)*)*];

            /// Those of what the host gives for it.
            pub const fn kinds(self) -> Kinds {
                match self {
                    $($(Self::$class)|* => <$given as Argument>::KINDS,)*
                }
            }
        }
    };
}

classes! {
    Place: Rows RowsMut PerRow PerRowMut PerGroupMut;
    Address: Columns;
    Counted: Spans SpansMut;
    Listed: Table;
    Lines: RowTable RowTableMut;
    Matrices: Tile TileMut Tiles;
    crate::abi::Threads: Shared;
    f32: F32;
    u32: I32 U32 Bool;
    u64: I64 U64;
}

impl Class {
    /// Whether it has an element for each column of a kernel's rows.
    pub const fn has_columns(self) -> bool {
        matches!(
            self,
            Self::Rows | Self::RowsMut | Self::Columns | Self::RowTable | Self::RowTableMut
        )
    }

    /// Whether it is a tensor that the kernel writes.
    pub const fn is_written(self) -> bool {
        use Class::*;

        matches!(self, RowsMut | PerRowMut | PerGroupMut | SpansMut | RowTableMut | TileMut)
    }

    /// Whether it is a number.
    pub const fn is_scalar(self) -> bool {
        self as u32 > Self::Shared as u32
    }

    /// Whether a kernel of tiles can take it, or else one of rows.
    pub const fn suits(self, has_tiles: bool) -> bool {
        match self {
            Self::Tile | Self::TileMut | Self::Tiles => has_tiles,
            Self::PerRow | Self::PerRowMut | Self::Table => true,
            _ => self.is_scalar() || !has_tiles,
        }
    }
}

/// The type of a parameter.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(
    not(gpu),
    derive(serde::Deserialize, serde::Serialize),
    serde(into = "[u32; 4]", try_from = "[u32; 4]")
)]
pub struct Type {
    /// What it is.
    pub class: Class,
    /// The type of a tensor's elements.
    pub dtype: DataType,
    /// The columns in a group or a tile, or the words of LDS.
    pub size: u32,
    /// Whether it may be left out.
    pub is_optional: bool,
}

impl Type {
    /// As the build reads it from a code object.
    pub const fn to_words(self) -> [u32; 4] {
        [self.class as u32, self.dtype as u32, self.size, self.is_optional as u32]
    }
}

impl From<Type> for [u32; 4] {
    fn from(declared: Type) -> Self {
        declared.to_words()
    }
}

impl TryFrom<[u32; 4]> for Type {
    type Error = &'static str;

    fn try_from([class, dtype, size, is_optional]: [u32; 4]) -> Result<Self, Self::Error> {
        let known = Class::ALL.get(class as usize).zip(DataType::ALL.get(dtype as usize));
        let (&class, &dtype) = known.ok_or("a parameter's type is unknown")?;
        Ok(Self { class, dtype, size, is_optional: is_optional != 0 })
    }
}

/// The position of the first `Rows`, `RowsMut` or `TileMut` that is always there, whose shape the other
/// tensors follow.
pub const fn leader(types: &[Type]) -> Option<usize> {
    let mut at = 0;
    while at < types.len() {
        if matches!(types[at].class, Class::Rows | Class::RowsMut | Class::TileMut)
            && !types[at].is_optional
        {
            return Some(at);
        }
        at += 1;
    }
    None
}

/// The elements in a vector: 16 bytes of f32 if every row is f32, and otherwise 8.
pub const fn vector_len(mut types: &[Type]) -> u32 {
    while let [first, rest @ ..] = types {
        let is_span = matches!(first.class, Class::Spans | Class::SpansMut);
        if (first.class.has_columns() || is_span) && first.dtype.bits() < 32 {
            return 8;
        }
        types = rest;
    }
    4
}

/// The bytes of LDS that `types` ask for.
pub const fn lds_bytes(types: &[Type]) -> u32 {
    match types {
        [] => 0,
        [Type { class: Class::Shared | Class::Tiles, size, .. }, rest @ ..] => {
            4 * *size + lds_bytes(rest)
        }
        [_, rest @ ..] => lds_bytes(rest),
    }
}

/// Panics unless a kernel can have these `types`. That is an error where it is compiled.
pub const fn check(types: &[Type], has_tiles: bool) {
    assert!(types.len() <= MAX_PARAMETERS, "a kernel takes at most 12 parameters");
    let mut at = 0;
    while at < types.len() {
        assert!(
            types[at].class.suits(has_tiles),
            "a kernel of a Group takes Tile, TileMut and Tiles, and a kernel of a Row the other views; \
             both take PerRow, PerRowMut, Table and numbers"
        );
        at += 1;
    }
    if has_tiles {
        assert!(leader(types).is_some(), "a kernel needs a TileMut");
        assert!(
            lds_bytes(types) <= MAX_TILES_BYTES,
            "a kernel's Tiles have at most 16384 elements together"
        );
    } else {
        assert!(leader(types).is_some(), "a kernel needs a Rows or a RowsMut");
        assert!(
            lds_bytes(types) <= MAX_SHARED_BYTES,
            "a kernel's Shared parameters hold at most 8192 floats together"
        );
    }
}

/// One instance of a `#[kernel]`.
#[cfg(not(gpu))]
#[derive(Clone, serde::Deserialize, serde::Serialize)]
pub struct Kernel<'a> {
    /// The function's name.
    pub name: &'a str,
    /// What follows that in its entry points' names.
    pub instance: &'a str,
    /// The rows of its `Group`, or 0 if it takes a `Row`.
    pub tile_rows: u32,
    /// Those after that one.
    #[serde(borrow)]
    pub parameters: std::vec::Vec<(&'a str, Type)>,
}

#[cfg(not(gpu))]
impl Kernel<'_> {
    /// Its entry points: one for each of the [`FORMS`], or one for tiles.
    pub fn entries(&self) -> impl Iterator<Item = std::string::String> {
        let suffixes = if self.tile_rows > 0 {
            ["__tiles"].to_vec()
        } else {
            FORMS.map(|form| form.suffix).to_vec()
        };
        suffixes.into_iter().map(|suffix| [self.name, self.instance, suffix].concat())
    }

    /// What each of them takes.
    pub fn kinds(&self) -> Kinds {
        let own =
            self.parameters.iter().fold(Kinds::NONE, |all, (_, it)| all.then(it.class.kinds()));
        own.then(if self.tile_rows > 0 { Tiled::KINDS } else { Numbered::KINDS }).of_entry()
    }

    /// The most threads in one of its workgroups.
    pub fn threads(&self, target: Target) -> u32 {
        if self.tile_rows > 0 {
            self.tile_rows / WAVE_ROWS * target.spec().wave_size
        } else {
            WORKGROUP
        }
    }
}
