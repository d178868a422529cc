//! Families of built-in kernels. Each is compiled, shipped and loaded on its own.
//!
//! A kernel's table names its instances. Entry points, the planners' choices and the audit all derive
//! from it, so a new specialisation is one line there.

#[cfg(not(gpu))]
pub use host::*;

use crate::format::DataType;

/// One compiled form in a family of small kernels over rows, which `S` tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stepped<S> {
    /// What it does.
    pub step: S,
    /// The type of its rows.
    pub dtype: DataType,
    /// Whether they may start at any element, and end inside a vector.
    pub is_ragged: bool,
}

impl<S> Stepped<S> {
    /// The instance with these fields.
    pub const fn new(dtype: DataType, step: S, is_ragged: bool) -> Self {
        Self { step, dtype, is_ragged }
    }
}

/// Declares `INSTANCES`. Each line is `name: (arguments of Instance::new)`.
///
/// Grids may follow them. Each says which GPUs have it and how its names start, and lists its types and
/// then its forms. Every pair of those is a kernel, whose name has the first's label in the middle.
macro_rules! instances {
    ($($name:ident: ($($argument:expr),*),)* $([$gpus:meta] $stem:literal [$($input:tt)*] $forms:tt)*) => {
        instances!(@grids [$((gpu, stringify!($name), Instance::new($($argument),*)))*]
            $($([$gpus] $stem $input $forms)*)*);
    };
    (@grids [$($lines:tt)*] $([$gpus:meta] $stem:literal ($label:literal $input:tt)
        [$(($prefix:literal $suffix:literal $(, $argument:expr)*))*])*) => {
        instances!(@lines $($lines)* $($((
            $gpus,
            concat!($stem, $prefix, "_", $label, $suffix),
            instances!(@new $input $(, $argument)*)
        ))*)*);
    };
    (@new [$($input:expr),*] $(, $argument:expr)*) => {
        Instance::new($($input),* $(, $argument)*)
    };
    (@lines $(($gpus:meta, $name:expr, $instance:expr))*) => {
        /// The kernel's instances, and their entry points' names. A planner takes the first that can do the work.
        pub const INSTANCES: &[(&str, Instance)] = &[$(($name, $instance)),*];

        #[cfg(gpu)]
        numbered!($(($gpus, $name))*);
    };
}

/// Declares a macro `INSTANCES!(entry)`, which gives `entry!` each name and its position.
#[cfg(gpu)]
macro_rules! numbered {
    ($(($gpus:meta, $name:expr))*) => {
        macro_rules! each {
            ($entry:ident) => { $(#[cfg($gpus)] $entry!($name, ${index()});)* };
        }
        pub(crate) use each as INSTANCES;
    };
}

/// Declares a module for each family, which has its `TABLES`. A GPU's build has only those that it names.
macro_rules! families {
    ($($module:ident $name:literal,)*) => {
        $(#[cfg(any(not(gpu), family = $name, family = "all"))] pub mod $module;)*

        /// Every family.
        #[cfg(not(gpu))]
        pub const FAMILIES: &[crate::family::Family] = &[$(crate::family::Family {
            name: $name,
            fingerprint: env!(concat!("FERROTILE_FINGERPRINT_", $name)),
            tables: $module::TABLES,
        }),*];
    };
}

#[cfg(not(gpu))]
mod host {
    use crate::entry::{Argument, Kind, Launched};
    use crate::target::Target;

    /// What launching a kernel takes.
    #[derive(Clone, Copy, Debug)]
    pub struct Signature {
        /// The type of each scalar, in order.
        pub arguments: &'static [Kind],
        /// The most threads that a workgroup may have.
        pub max_workgroup: u32,
        /// The most LDS that the host gives a workgroup.
        pub max_lds_bytes: u32,
    }

    impl Signature {
        /// Of a kernel with the arguments `A`, whose work is shared as `W` says.
        pub fn of<A: Argument, W: Argument>(
            max_workgroup: u32,
            max_lds_bytes: u32,
        ) -> Option<Self> {
            let kinds = const { &Launched::<A, W>::KINDS.of_entry() };
            Some(Self { arguments: kinds.as_slice(), max_workgroup, max_lds_bytes })
        }
    }

    /// One compiled form of a kernel.
    pub trait Compiled: Copy + Sync {
        /// What launching it on `target` takes, if that target has it.
        fn signature(self, target: Target) -> Option<Signature>;
    }

    /// A kernel's `INSTANCES`.
    pub trait Table: Sync {
        /// The name of the one `at` a position, and its signature on `target`.
        fn entry(&self, at: usize, target: Target) -> Option<(&'static str, Option<Signature>)>;
    }

    impl<I: Compiled> Table for &[(&'static str, I)] {
        fn entry(&self, at: usize, target: Target) -> Option<(&'static str, Option<Signature>)> {
            self.get(at).map(|&(name, instance)| (name, instance.signature(target)))
        }
    }

    /// Kernels that share a bundle.
    pub struct Family {
        /// The name of its folder.
        pub name: &'static str,
        /// Identifies this version of all the source that it is compiled from.
        pub fingerprint: &'static str,
        /// One for each `#[kernel]`.
        pub tables: &'static [&'static dyn Table],
    }

    impl Family {
        /// The name of each entry point, and its signature if `target` has it.
        pub fn entries(
            &self,
            target: Target,
        ) -> impl Iterator<Item = (&'static str, Option<Signature>)> + use<> {
            self.tables
                .iter()
                .flat_map(move |table| (0..).map_while(move |at| table.entry(at, target)))
        }

        /// Those that `target` has.
        pub fn kernels(
            &self,
            target: Target,
        ) -> impl Iterator<Item = (&'static str, Signature)> + use<> {
            self.entries(target).filter_map(|(name, signature)| Some((name, signature?)))
        }
    }
}
