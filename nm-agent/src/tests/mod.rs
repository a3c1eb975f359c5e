//! Tests of the files that the agent stores and removes.

mod formats;
mod journal;
mod trees;
#[expect(dead_code, reason = "the tests of nm-core use the rest")]
#[path = "../../core/tests/core/world.rs"]
mod world;
