//! Internal to Heddle: the resource manager.
