//! An operation's arguments, which come in a dictionary under the names of its schema.

use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::view::View;

/// Has the outputs too, which the package has allocated.
pub(crate) type Arguments<'py> = Bound<'py, PyDict>;

/// Makes a variable of each name: an [`Argument`], or after `=> value` that one's value. A name that
/// is missing is an error.
macro_rules! named {
    ($args:ident => $($name:ident),+) => {$(
        let key = pyo3::intern!($args.py(), stringify!($name));
        let $name = $crate::arguments::Argument::of($args, stringify!($name), key)?;
    )+};
    ($args:ident => value $($name:ident),+) => {$(
        named!($args => $name);
        let $name = $name.get()?;
    )+};
}
pub(crate) use named;

pub(crate) struct Argument<'py> {
    /// What errors call it.
    pub(crate) name: &'py str,
    pub(crate) object: Bound<'py, PyAny>,
}

impl<'py> Argument<'py> {
    /// `key` is `name`, interned.
    #[inline(always)]
    pub(crate) fn of(
        args: &Arguments<'py>,
        name: &'static str,
        key: &Bound<'py, PyString>,
    ) -> PyResult<Self> {
        Ok(Self { name, object: args.get_item(key)?.ok_or_else(|| PyKeyError::new_err(name))? })
    }

    /// For one that the user knows by another name than the schema's.
    pub(crate) fn called(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    #[inline]
    pub(crate) fn is_given(&self) -> bool {
        !self.object.is_none()
    }

    #[inline]
    pub(crate) fn view(self) -> PyResult<View<'py>> {
        View::read(self.name, self.object)
    }

    /// Its value, if it is no tensor.
    #[inline(always)]
    pub(crate) fn get<'a, T: FromPyObject<'a, 'py>>(&'a self) -> PyResult<T> {
        self.object.extract().map_err(|error: T::Error| self.blame(error.into()))
    }

    #[cold]
    fn blame(&self, error: PyErr) -> PyErr {
        let py = self.object.py();
        PyErr::from_type(error.get_type(py), format!("{}: {}", self.name, error.value(py)))
    }
}
