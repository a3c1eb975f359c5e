//! Who the members are: how one with an empty folder joins, and how the leader adds and removes them.

pub(crate) mod changes;
pub(crate) mod consent;
pub(crate) mod joining;
pub(crate) mod survey;
