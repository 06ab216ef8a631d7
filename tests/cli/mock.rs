//! `powerhand mock`, driven by `powerhand bmc`.

use std::{process::Stdio, time::Duration};

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::bmc::{bmc, rows};

struct Mock {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    served: Value,
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_powerhand"));
    command.arg("mock").args(args).env_clear().kill_on_drop(true);
    command
}

pub(crate) async fn terminate(child: &Child) {
    let kill = Command::new("sh").arg("-c").arg(format!("kill {}", child.id().unwrap())).status().await;
    assert!(kill.unwrap().success());
}

impl Mock {
    async fn start(args: &[&str]) -> Self {
        let mut child = command(args).args(["-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut mock = Self { child, lines, served: Value::Null };
        mock.served = mock.next().await;
        mock
    }

    async fn next(&mut self) -> Value {
        let line = tokio::time::timeout(Duration::from_secs(60), self.lines.next_line()).await;
        serde_json::from_str(&line.unwrap().unwrap().unwrap()).unwrap()
    }

    async fn events(&mut self, count: usize) -> Vec<String> {
        let mut events = Vec::new();
        for _ in 0..count {
            let line = self.next().await;
            events.push(format!("{} {}", line["machine"].as_str().unwrap(), line["event"].as_str().unwrap()));
        }
        events
    }

    /// Runs `powerhand bmc` on these fronts of one machine.
    async fn bmc(&self, args: &[&str], machine: usize, fronts: &[&str]) -> (i32, Value) {
        let addresses = fronts.iter().map(|front| self.served["machines"][machine][front].as_str().unwrap());
        let robot = self.served["robotUrl"].as_str().unwrap();
        rows(bmc(args).arg("--insecure").args(addresses).env("POWERHAND_ROBOT_URL", robot)).await
    }
}

#[tokio::test]
async fn all_three_protocols_stand_for_one_machine() {
    const FRONTS: [&str; 3] = ["redfish", "ipmi", "robot"];
    let mut mock = Mock::start(&["--machines", "2"]).await;
    assert_eq!(mock.bmc(&["off"], 1, &["redfish"]).await.0, 0);
    for (machine, power) in [(0, "On"), (1, "Off")] {
        let (code, rows) = mock.bmc(&["status"], machine, &FRONTS).await;
        assert!(code == 0 && (0..3).all(|front| rows[front]["power"] == power), "{rows}");
    }
    assert_eq!(mock.bmc(&["on"], 1, &["ipmi"]).await.0, 0);
    assert_eq!(mock.events(2).await, ["machine-2 ForceOff", "machine-2 On"]);
    for front in FRONTS {
        let (code, rows) = mock.bmc(&["cycle"], 0, &[front]).await;
        assert_eq!(code, 0, "{rows}");
        assert_eq!(mock.events(2).await, ["machine-1 ForceOff", "machine-1 On"], "{front}");
    }
    terminate(&mock.child).await;
    assert!(mock.child.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_scenario_s_events_happen_in_order() {
    let mut mock = Mock::start(&["fixtures/mock/failures.yaml", "--speed", "200"]).await;
    let expected =
        ["hangs Hang", "loses-power LosePower", "never-returns Hang", "never-returns BmcGoesSilent"];
    assert_eq!(mock.events(4).await, expected);
    let (_, rows) = mock.bmc(&["inspect"], 1, &["redfish"]).await;
    assert!(rows[0]["power"] == "Off" && rows[0]["uuid"] == "7b1f6c1e-52a4-4c0b-9d57-0c3a1e5f0002", "{rows}");
    assert_eq!(mock.bmc(&["status"], 2, &["redfish"]).await.0, 1);
}

#[tokio::test]
async fn every_machine_of_the_installer_scenario_is_armed_and_a_wipe_is_told() {
    let mut mock = Mock::start(&["fixtures/mock/installers.yaml"]).await;
    for machine in 0..3 {
        assert_eq!(mock.bmc(&["inspect"], machine, &["redfish"]).await.1[0]["installerArmed"], true);
    }
    assert_eq!(mock.bmc(&["on", "--allow-boot-target", "Pxe"], 1, &["redfish"]).await.0, 0);
    assert_eq!(mock.events(2).await, ["pending-network-boot On", "pending-network-boot DiskWiped"]);
}

#[tokio::test]
async fn a_scenario_s_faults_reach_each_front() {
    let mock = Mock::start(&["fixtures/mock/awkward-bmcs.yaml"]).await;
    for machine in 0..3 {
        assert_eq!(mock.bmc(&["inspect"], machine, &["redfish", "ipmi"]).await.0, 0);
    }
    assert_eq!(mock.bmc(&["status", "--cipher-suite", "17"], 1, &["ipmi"]).await.0, 1);
    assert_ne!(
        mock.bmc(&["inspect"], 2, &["redfish"]).await.1[0]["uuid"],
        mock.served["machines"][2]["uuid"]
    );
    let (_, rows) = mock.bmc(&["cycle"], 4, &["robot"]).await;
    assert!(rows[0]["error"].as_str().unwrap().contains("cannot be read"), "{rows}");
}

#[tokio::test]
async fn a_mistake_in_a_scenario_is_named() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, expected) in [
        ("machines: [{redfishFaults: [slient]}]", "\"slient\" is none of silent, hang"),
        ("machines: [{bootTaget: Pxe}]", "bootTaget"),
        ("machines: []", "1 to 5000 machines"),
    ] {
        std::fs::write(&file, text).unwrap();
        let output = command(&[file.path().to_str().unwrap()]).output().await.unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(expected), "{error}");
    }
    let listing = command(&["--list-faults"]).output().await.unwrap().stdout;
    assert!(String::from_utf8_lossy(&listing).contains("lying-off"));
}

#[tokio::test]
async fn latency_comes_from_the_command_line_or_the_scenario() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "machines: [{}, {latency: 10ms}, {latency: 0s, handshakeLatency: 1h}]").unwrap();
    let mock = Mock::start(&[file.path().to_str().unwrap(), "--latency", "1h", "--one-at-a-time"]).await;
    let (slow, quick, slow_to_connect) = tokio::join!(
        mock.bmc(&["status"], 0, &["ipmi"]),
        mock.bmc(&["status"], 1, &["redfish", "ipmi", "robot"]),
        mock.bmc(&["status"], 2, &["redfish"]),
    );
    assert_eq!([slow.0, quick.0, slow_to_connect.0], [1, 0, 1]);
}

#[tokio::test]
async fn a_slow_installer_check_does_not_use_up_the_time_for_the_proof() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "machines: [{poweredOff: true, latency: 2s, onDelay: 1s}]").unwrap();
    let mock = Mock::start(&[file.path().to_str().unwrap()]).await;
    let (code, rows) = mock.bmc(&["on", "--timeout", "10s"], 0, &["redfish"]).await;
    assert_eq!(code, 0, "{rows}");
}
