//! Submit jobs to Heddle or YARN, and write application masters.
