//! What else in the cluster could undo a repair, or lose data in one.

use std::collections::HashSet;

use super::{
    Check, Report,
    Verdict::{Failure, Warning},
    fleet::{Member, lacking},
};
use crate::{
    cluster::{GuardFault, HealthCheck, Survey},
    model::{Labels, Meta, PROTECTED, StringMap, names},
};

pub(super) fn examine(report: &mut Report, survey: &Survey, members: &[Member]) {
    report.check("competitors", "no other health check here repairs these hosts", |check| {
        competitors(check, survey, members);
    });
    report.check("guard", "it is installed and covers every host", |check| guard(check, survey, members));
    report.check("pods", "every pod has a controller", |check| {
        if let Some(pods) = check.needs(&survey.bare_pods) {
            let fix = "run them from a Deployment, StatefulSet or Job";
            check.about(Warning, pods, "pods with no controller stay on a dead node, and may be lost", fix);
        }
    });
}

fn competitors(check: &mut Check, survey: &Survey, members: &[Member]) {
    let nodes = || members.iter().filter_map(|member| member.node);
    let competes = |rival: &HealthCheck, labels: &StringMap| {
        !rival.hands_over && rival.selector.selects(Labels { host: labels, node: None })
    };
    let fix = "take these hosts out of its selector, or point it at a PowerRemediationTemplate";

    if let Some(rivals) = check.needs(&survey.node_health_checks) {
        let competing = rivals.iter().filter(|rival| nodes().any(|node| competes(rival, &node.meta.labels)));
        let message = "a NodeHealthCheck repairs the same nodes in its own way";
        check.about(Failure, competing.map(|rival| &rival.name), message, fix);
    }
    if let Some(rivals) = check.needs(&survey.machine_health_checks)
        && let Some(machines) = check.needs(&survey.machines)
    {
        let named: HashSet<String> = nodes().filter_map(|node| node.machine()).collect();
        let ours: Vec<&Meta> = (machines.iter().map(|machine| &machine.meta))
            .filter(|meta| named.contains(&meta.name) || meta.labels.is_true(names::PROTECTED))
            .filter(|meta| meta.annotations.get(names::SKIP_REMEDIATION).is_none())
            .collect();
        let namespace = |name: &str| name.split('/').next().map(str::to_owned);
        let competing = rivals.iter().filter(|rival| {
            ours.iter()
                .any(|ours| competes(rival, &ours.labels) && namespace(&ours.name) == namespace(&rival.name))
        });
        let message = "a MachineHealthCheck can have the same machines deleted and reinstalled";
        check.about(Failure, competing.map(|rival| &rival.name), message, fix);
    }
}

fn guard(check: &mut Check, survey: &Survey, members: &[Member]) {
    let install = "kubectl apply -k deploy/guard/";
    match check.needs(&survey.guard_fault) {
        Some(Some(GuardFault::Absent)) => {
            let message =
                "it is not installed, so nothing stops another tool from deleting a Node or reinstalling it";
            return check.found(Warning, message, install);
        }
        Some(Some(GuardFault::Incomplete(parts))) => {
            return check.about(Warning, parts, "parts of it are missing, outdated or do not deny", install);
        }
        Some(None) | None => {}
    }
    for (reason, hosts) in lacking(members, PROTECTED) {
        let fix = match hosts[0].status.condition(PROTECTED) {
            Some(condition) => format!("for {}: {}", hosts[0].meta.name, condition.message),
            None => "wait until a running controller has looked".into(),
        };
        let hosts = hosts.iter().map(|host| &host.meta.name);
        check.about(Warning, hosts, &format!("not known to be covered ({reason})"), &fix);
    }
    if let Some(hosts) = check.needs(&survey.standing_approvals) {
        let fix = format!(
            "unless it is about to be reinstalled: kubectl annotate KIND NAME {}-",
            names::APPROVE_REPROVISION
        );
        check.about(Warning, hosts, "an unused approval allows one reinstall", &fix);
    }
}
