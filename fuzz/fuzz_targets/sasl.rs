#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hadoop::fuzzing::sasl(bytes));
