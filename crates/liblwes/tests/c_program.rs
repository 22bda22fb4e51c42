//! Installs the library, and builds and runs a C program against it as the manual says to.

use std::path::Path;
use std::process::Command;

const SCRIPT: &str = r#"
crates/liblwes/install "$0" "$1"
cc -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover -o "$0/api" interop/lwes/api.c \
    $(PKG_CONFIG_PATH="$0/lib/pkgconfig" pkg-config --cflags --libs lwes-1)
rm "$0/lib/liblwes.so"
ip link set lo up multicast on
ip route add 224.0.0.0/4 dev lo src 127.0.0.1
LD_LIBRARY_PATH="$0/lib" "$0/api" examples/events.esf
"#;

#[test]
fn a_c_program_gets_the_original_librarys_results_with_no_leak() {
    let (prefix, library) =
        (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap().with_file_name("liblwes.so"));
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-ec", SCRIPT]).arg(prefix.path()).arg(library);
    let ran = command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    assert_eq!(String::from_utf8_lossy(&ran.stdout), include_str!("../../../interop/lwes/api.out"));
}
