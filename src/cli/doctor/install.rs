//! Whether powerhand is installed, allowed to work and running.

use std::time::Duration;

use super::{
    Check, Report,
    Verdict::{Failure, Warning},
};
use crate::{
    cluster::{LEADER_SILENCE, Survey},
    model::{Stored, go_style},
};

const INSTALL: &str = "kubectl apply -k deploy/, or upgrade the Helm release";

pub(super) fn examine(report: &mut Report, survey: &Survey, namespace: &str) {
    report.check("crds", "all are installed", |check| {
        check.about(Failure, &survey.missing_crds, "not installed", INSTALL);
    });

    report.check("rbac", "the controller has the rights that it needs", |check| {
        if let Some(denied) = check.needs(&survey.denied) {
            let fix =
                format!("{INSTALL}; if it runs in another namespace than {namespace}, pass --namespace");
            check.about(Failure, denied, "the controller may not", &fix);
        }
    });

    report.check("approval", "only an approver can approve a reinstall", |check| {
        if check.needs(&survey.approval_enforced) == Some(&false) {
            check.found(Warning, "anyone who may edit a host can approve its reinstall", INSTALL);
        }
        if check.needs(&survey.controller_may_approve) == Some(&true) {
            let fix = "remove the binding that gives its ServiceAccount the verb approve-reprovision, or *";
            check.found(Warning, "the controller's own account can approve a reinstall", fix);
        }
    });

    let look = format!("kubectl describe pods -n {namespace} -l app.kubernetes.io/name=powerhand");
    report.check("leader", "a controller leads", |check| match check.needs(&survey.leader_silent_for) {
        Some(None) => {
            check.found(Failure, &format!("no controller leads in the namespace {namespace}"), &look)
        }
        Some(Some(silence)) if *silence > LEADER_SILENCE => {
            let ago = go_style(Duration::from_secs(silence.as_secs()));
            check.found(Failure, &format!("the leader last renewed its Lease {ago} ago"), &look);
        }
        _ => {}
    });

    report.check("statuses", "every status can be read and written", |check| {
        if let Some(Some(warning)) = check.needs(&survey.leader_warning) {
            let fix = "exempt powerhand.io from the admission webhook that it names, or correct the controller's rights";
            check.found(Failure, warning, fix);
        }
        unreadable(check, &survey.hosts, "pbmh");
        unreadable(check, &survey.policies, "powerpolicy");
    });

    report.check("standby", "a second replica is ready", |check| {
        if check.needs(&survey.ready_replicas).is_some_and(|ready| *ready < 2) {
            let fix = format!("run two replicas on different nodes; {look}");
            check.found(
                Warning,
                "no second replica is ready, so nothing could fence the leader's node",
                &fix,
            );
        }
    });
}

fn unreadable<Spec, Status>(check: &mut Check, objects: &[Stored<Spec, Status>], kind: &str) {
    for object in objects {
        if let Some(why) = &object.unreadable {
            check.about(Failure, [&object.meta.name], why, &object.remedy_for_unreadable(kind));
        }
    }
}
