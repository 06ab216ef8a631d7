//! When a repair begins.

use powerhand::model::Period;

use crate::{fixture::secs, machine::State, world::World};

#[test]
fn a_checkers_request_for_a_hung_node_counts_after_a_condition_has_lasted_too() {
    let mut world = World::with_hosts(1);
    world.set_policy(|policy| policy.repair.silent_for = Period(secs(3600)));
    world.machine("node-1").state = State::Hung;
    world.run_for(secs(400));
    assert!(world.status("node-1").intent.is_none());
    world.edit_remediation("node-1", |_| ());
    world.run_for(secs(10));
    assert!(world.status("node-1").intent.is_some());
}
