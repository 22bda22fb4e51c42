//! Names the library as existing programs ask for it.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liblwes.so.1");
}
