//! Calls `library.c`, which is loaded only now, and with it `libmpi_abi`.

use std::ffi::{CStr, c_int, c_void};

pub fn call(name: &CStr, comm: *mut c_void) -> c_int {
    // SAFETY: each function of that library takes a communicator and gives a number.
    unsafe {
        let library = libc::dlopen(c"libmixed.so".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
        let function: Option<extern "C" fn(*mut c_void) -> c_int> =
            std::mem::transmute(libc::dlsym(library, name.as_ptr()));
        function.expect("the library has it")(comm)
    }
}
