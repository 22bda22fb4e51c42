//! Gives the library a name that changes only with its binary interface.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libbellwire.so.0");
}
