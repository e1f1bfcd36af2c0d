//! A Rust program that calls a C library and has not shared its job.

mod loading;

fn main() {
    let _mpi = dunlin::init().unwrap();
    println!("C has {} ranks", loading::call(c"world_size", std::ptr::null_mut()));
}
