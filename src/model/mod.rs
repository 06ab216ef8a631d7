//! Plain values, with their serde form and schema. Nothing here does I/O or reads a clock.

mod action;
mod address;
mod approval;
mod bmc;
mod duration;
mod host;
mod identity;
mod int_or_percent;
mod leader;
mod marks;
pub mod names;
mod node;
mod object;
mod pod;
mod policy;
mod power;
mod remediation;
mod report;
mod selector;
mod status;
mod step;
mod text;
mod window;

pub use action::*;
pub use address::*;
pub use approval::*;
pub use bmc::*;
pub use duration::*;
pub use host::*;
pub use identity::*;
pub use int_or_percent::*;
pub use leader::{LEADER_LEASE_SECONDS, LeaderLease};
pub use marks::*;
pub use node::*;
pub use object::*;
pub use pod::*;
pub use policy::*;
pub use power::*;
pub use remediation::*;
pub use report::*;
pub use selector::*;
pub use status::*;
pub use step::*;
pub use text::*;
pub use window::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
