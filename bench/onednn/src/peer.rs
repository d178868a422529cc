//! oneDNN, through the library that is built from peer.cpp.

use std::ffi::c_void;
use std::marker::PhantomData;

use anyhow::{Result, ensure};
use libloading::Library;

use crate::case::{Case, EPS};

type New = unsafe extern "C" fn(
    i64,
    i64,
    f32,
    *const f32,
    *const f32,
    *const f32,
    *mut f32,
) -> *mut c_void;
type Call = unsafe extern "C" fn(*mut c_void);

pub struct Peer<'a> {
    handle: *mut c_void,
    run: Call,
    free: Call,
    borrows: PhantomData<(&'a Library, &'a mut Case<f32>)>,
}

impl<'a> Peer<'a> {
    pub fn new(library: &'a Library, case: &'a mut Case<f32>) -> Result<Self> {
        // SAFETY: the types are those of peer.cpp, and the tensors stay borrowed.
        unsafe {
            let (run, free) = (*library.get(b"peer_run")?, *library.get(b"peer_free")?);
            let handle = library.get::<New>(b"peer_new")?(
                case.rows.try_into()?,
                case.width.try_into()?,
                EPS,
                case.x.as_ptr(),
                case.weight.as_ptr(),
                case.bias.as_ptr(),
                case.y.as_mut_ptr(),
            );
            ensure!(!handle.is_null(), "oneDNN refused {} x {}", case.rows, case.width);
            Ok(Self { handle, run, free, borrows: PhantomData })
        }
    }

    pub fn run(&mut self) {
        // SAFETY: the handle and its tensors are live.
        unsafe { (self.run)(self.handle) }
    }
}

impl Drop for Peer<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.free)(self.handle) }
    }
}
