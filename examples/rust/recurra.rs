//! The part of recurra/c_api.h that a pool of streams needs, behind a safe type.

use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::mem::{size_of, size_of_val};
use std::os::raw::{c_char, c_void};
use std::ptr::{null, null_mut};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[repr(C)]
struct RawTensor<'a> {
    name: *const c_char,
    data: *const c_void,
    bytes: usize,
    dtype: i32,
    rank: i32,
    shape: [i64; 12],
    borrowed: PhantomData<&'a ()>,
}

#[repr(C)]
struct StreamOptions {
    struct_size: usize,
    state: *const [*const c_char; 2],
    state_count: usize,
    time_axes: *const c_void,
    time_axis_count: usize,
    delay: usize,
}

#[link(name = "recurra_c")]
extern "C" {
    fn recurra_last_error() -> *const c_char;
    fn recurra_session_from_file(
        path: *const c_char,
        options: *const c_void,
        session: *mut *mut c_void,
    ) -> i32;
    fn recurra_session_free(session: *mut c_void);
    fn recurra_pool_create(
        session: *const c_void,
        options: *const StreamOptions,
        pool: *mut *mut c_void,
    ) -> i32;
    fn recurra_pool_free(pool: *mut c_void);
    fn recurra_pool_open(pool: *mut c_void, saved: *const c_void, count: usize, id: *mut i64)
        -> i32;
    fn recurra_pool_close(pool: *mut c_void, id: i64) -> i32;
    fn recurra_pool_step_into(
        pool: *mut c_void,
        ids: *const i64,
        id_count: usize,
        inputs: *const RawTensor,
        input_count: usize,
        outputs: *const RawTensor,
        output_count: usize,
    ) -> i32;
}

fn check(status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(unsafe { CStr::from_ptr(recurra_last_error()) }.to_string_lossy().into()),
    }
}

/// A type that tensors hold, with ONNX's number for it.
pub trait Element {
    const DTYPE: i32;
}
impl Element for f32 {
    const DTYPE: i32 = 1;
}
impl Element for i64 {
    const DTYPE: i32 = 7;
}

// The library checks that the shape and the bytes agree.
fn describe<'a, T: Element>(data: *const T, bytes: usize, sizes: &[i64]) -> RawTensor<'a> {
    let mut shape = [0; 12];
    shape[..sizes.len()].copy_from_slice(sizes);
    let (name, data, rank) = (null(), data.cast(), sizes.len() as i32);
    RawTensor { name, data, bytes, dtype: T::DTYPE, rank, shape, borrowed: PhantomData }
}

#[repr(transparent)]
pub struct Input<'a>(RawTensor<'a>);

impl<'a> Input<'a> {
    pub fn new<T: Element>(data: &'a [T], shape: &[i64]) -> Self {
        Self(describe(data.as_ptr(), size_of_val(data), shape))
    }
}

#[repr(transparent)]
pub struct Output<'a>(RawTensor<'a>);

impl<'a> Output<'a> {
    pub fn new<T: Element>(data: &'a mut [T], shape: &[i64]) -> Self {
        let bytes = size_of_val(data);
        Self(describe(data.as_mut_ptr(), bytes, shape))
    }
}

pub struct Pool(*mut c_void);

impl Pool {
    /// The model carries its state from the output `from` to the input `to`.
    pub fn load(path: &str, from: &str, to: &str) -> Result<Self> {
        let (path, from, to) = (CString::new(path)?, CString::new(from)?, CString::new(to)?);
        let state = [from.as_ptr(), to.as_ptr()];
        let options = StreamOptions {
            struct_size: size_of::<StreamOptions>(),
            state: &state,
            state_count: 1,
            time_axes: null(),
            time_axis_count: 0,
            delay: 0,
        };
        let (mut session, mut pool) = (null_mut(), null_mut());
        check(unsafe { recurra_session_from_file(path.as_ptr(), null(), &mut session) })?;
        let made = check(unsafe { recurra_pool_create(session, &options, &mut pool) });
        unsafe { recurra_session_free(session) };
        made.map(|()| Self(pool))
    }

    pub fn open(&mut self) -> Result<i64> {
        let mut id = 0;
        check(unsafe { recurra_pool_open(self.0, null(), 0, &mut id) }).map(|()| id)
    }

    pub fn close(&mut self, id: i64) -> Result<()> {
        check(unsafe { recurra_pool_close(self.0, id) })
    }

    /// The tensors are in the model's order, and have a row for each of `ids`.
    pub fn step(&mut self, ids: &[i64], inputs: &[Input], outputs: &mut [Output]) -> Result<()> {
        check(unsafe {
            recurra_pool_step_into(
                self.0,
                ids.as_ptr(),
                ids.len(),
                inputs.as_ptr().cast(),
                inputs.len(),
                outputs.as_ptr().cast(),
                outputs.len(),
            )
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        unsafe { recurra_pool_free(self.0) }
    }
}
