#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| shuffle::fuzzing::spark_frames(bytes));
