//! A Node-API addon with one function, `crunch`.
#![crate_type = "cdylib"]

use std::ffi::{c_char, c_void};
use std::hint::black_box;
use std::ptr::null_mut;

type Handle = *mut c_void;
type Callback = extern "C" fn(Handle, Handle) -> Handle;

unsafe extern "C" {
    fn napi_create_function(
        env: Handle,
        name: *const c_char,
        length: usize,
        callback: Callback,
        data: Handle,
        result: *mut Handle,
    ) -> i32;
    fn napi_set_named_property(
        env: Handle,
        object: Handle,
        name: *const c_char,
        value: Handle,
    ) -> i32;
}

#[inline(never)]
fn crunch_in_rust() -> u64 {
    (0..5_000_000).fold(0, |sum, round| black_box(sum ^ round))
}

extern "C" fn crunch(_: Handle, _: Handle) -> Handle {
    black_box(crunch_in_rust());
    null_mut()
}

#[unsafe(no_mangle)]
extern "C" fn napi_register_module_v1(env: Handle, exports: Handle) -> Handle {
    let mut function = null_mut();
    // SAFETY: Node.js gave both handles, and the name is a C string of that length.
    unsafe {
        napi_create_function(env, c"crunch".as_ptr(), 6, crunch, null_mut(), &mut function);
        napi_set_named_property(env, exports, c"crunch".as_ptr(), function);
    }
    exports
}
