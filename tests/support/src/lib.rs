//! For the crates' tests: the files of each format in `tests/format-N`, and the fuzzers' inputs in `fuzz/inputs`.

mod layout;

use std::fs;
use std::path::{Path, PathBuf};

pub use layout::{Layout, assert_layouts};
use schema::Format;

/// The checkout is found at run time, so that a `target` folder copied from another checkout never writes there.
fn in_repository(path: &str) -> PathBuf {
    let package = std::env::var_os("CARGO_MANIFEST_DIR").expect("run this test with `cargo test`");
    let root = Path::new(&package).ancestors().find(|folder| folder.join("Cargo.lock").exists());
    root.expect("the tested crate is in the workspace").join(path)
}

/// Whether the tests are to write the files of the newest format again. Those of a released format never change.
fn is_writing(format: Format) -> bool {
    format == Format::NEWEST && std::env::var_os("HEDDLE_WRITE_FORMAT").is_some()
}

fn in_format_folder(format: Format, name: &str) -> PathBuf {
    in_repository(&format!("tests/format-{format}/{name}"))
}

/// The folder of this name in each format. If `HEDDLE_WRITE_FORMAT` is set, `write` first makes the newest again.
pub fn fixtures(name: &str, write: impl FnOnce(&Path)) -> Vec<(Format, PathBuf)> {
    let newest = in_format_folder(Format::NEWEST, name);
    if is_writing(Format::NEWEST) {
        if newest.is_dir() {
            fs::remove_dir_all(&newest).unwrap();
        }
        write(&newest);
    }
    Format::all().map(|format| (format, in_format_folder(format, name))).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::write(to.join(entry.file_name()), fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}

/// Runs a fuzz target on each input that is kept for it. Also checks that the fuzzer's program
/// still calls the target by this name.
pub fn replay(name: &str, target: fn(&[u8])) {
    let program = fs::read_to_string(in_repository(&format!("fuzz/fuzz_targets/{name}.rs"))).unwrap();
    assert!(program.contains(&format!("fuzzing::{name}(")), "the fuzzer {name} calls another function");
    for entry in fs::read_dir(in_repository("fuzz/inputs").join(name)).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        target(&fs::read(path).unwrap());
    }
}
