//! The planner, tested through the public interface of `observe` and `plan`.
//!
//! Each test in `cases.rs` has a golden plan in `golden/`: a text that shows what the planner saw and
//! did, step by step. `UPDATE_PLANS=1 cargo test --test plans` rewrites them.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod cases;
mod effects;
mod fixture;
mod large_fleet;
mod machine;
mod polling;
mod repairs;
mod statuses;
mod transcript;
mod world;
