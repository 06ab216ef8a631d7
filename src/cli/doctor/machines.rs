//! Protected Machines that the guard alone does not keep safe.

use serde_json::json;

use super::{Report, Verdict::Failure, json_patch};
use crate::{
    cluster::{ListedMachine, Survey},
    model::names,
};

pub(super) fn examine(report: &mut Report, survey: &Survey) {
    report.check("machines", "no protected Machine is at risk from Cluster API", |check| {
        let Some(machines) = check.needs(&survey.machines) else { return };
        let protected = machines.iter().filter(|machine| {
            machine.meta.labels.is_true(names::PROTECTED) && machine.meta.deleted.is_none()
        });
        for machine in protected.clone().filter(|machine| !machine.deletion_marks.is_empty()) {
            let message = "a health check has marked it for deletion, so any approval deletes it at once";
            check.about(Failure, [&machine.meta.name], message, &unmark(machine));
        }
        check.about(
            Failure,
            protected.filter(|machine| machine.leaves_etcd_first).map(|machine| &machine.meta.name),
            "this Cluster API removes the etcd member before the guard can refuse to delete its Machine",
            "upgrade Cluster API to 1.9 or later",
        );
    });
}

/// The command that removes the marks. It changes nothing if the conditions have moved since we read them.
fn unmark(machine: &ListedMachine) -> String {
    // Last first, since each removal renumbers the conditions after it.
    let steps = machine.deletion_marks.iter().rev().flat_map(|(path, kind)| {
        [
            json!({"op": "test", "path": format!("{path}/type"), "value": kind}),
            json!({"op": "remove", "path": path}),
        ]
    });
    let resource = format!("machines.{}.cluster.x-k8s.io", machine.version);
    json_patch(&resource, &machine.meta.name, &steps.collect()) + " --subresource=status"
}
