//! Whether Hetzner's Robot has the quota left for a fence and the power-on after it.

use std::time::Duration;

use serde_json::json;

use super::{
    Report,
    Verdict::{Failure, Warning},
    json_patch,
};
use crate::{
    cluster::{CloudController, Survey},
    model::{Address, Host, Period},
};

/// How often the cloud controller reads the status of each NotReady node. The default is 5 s.
const FLAG: &str = "--node-monitor-period";
/// At this period five such nodes cost 300 of the 500 reads in an hour, which leaves enough for repairs.
const SAFE_PERIOD: Duration = Duration::from_secs(60);

pub(super) fn examine(report: &mut Report, survey: &Survey) {
    let is_rented = |host: &&Host| {
        host.spec.bmc.as_ref().is_some_and(|bmc| matches!(bmc.address.parse(), Ok(Address::Hetzner { .. })))
    };
    let mut hosts = survey.hosts.iter().filter(is_rented).peekable();
    if hosts.peek().is_none() {
        return;
    }
    let slow = format!("{FLAG}={}s", SAFE_PERIOD.as_secs());
    report.check("robot", "nothing here is known to use up Robot's hourly quota", |check| {
        // No `Reason` stands for a spent quota, so only the driver's message shows one.
        let waiting = hosts.filter(|host| host.status.waiting.iter().any(|wait| wait.message.contains("hourly quota")));
        let fix = format!(
            "give Hetzner's cloud controller {slow}, and stop other users of the account; the quota returns within an hour"
        );
        let message = "cannot be turned off or on until Robot's hourly quota returns";
        check.about(Failure, waiting.map(|host| &host.meta.name), message, &fix);

        let controllers = check.needs(&survey.cloud_controllers).into_iter().flatten();
        for controller in controllers.filter(|controller| period(controller) < Some(SAFE_PERIOD)) {
            let message = "while a node is down, Hetzner's cloud controller can use up the quota that its power-on needs";
            check.about(Warning, [&controller.name], message, &add_argument(controller, &slow));
        }
    });
}

/// The value of the last `FLAG`, which is the one that counts.
fn period(controller: &CloudController) -> Option<Duration> {
    let words = controller.command.iter().chain(&controller.args).flat_map(|word| word.split(['=', ' ']));
    let (_, value) = words.clone().zip(words.skip(1)).filter(|(flag, _)| *flag == FLAG).last()?;
    value.parse::<Period>().ok().map(|period| period.0)
}

fn add_argument(
    CloudController { kind, name, container, args, .. }: &CloudController,
    argument: &str,
) -> String {
    let (path, value) =
        if args.is_empty() { ("args", json!([argument])) } else { ("args/-", json!(argument)) };
    let step = json!({"op": "add", "path": format!("{container}/{path}"), "value": value});
    json_patch(&kind.to_lowercase(), name, &json!([step]))
}
