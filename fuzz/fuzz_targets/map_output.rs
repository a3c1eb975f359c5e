#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shuffle::fuzzing::map_output(bytes));
