//! The driver against other people's BMC simulators, and `ipmitool` against our mock.

use std::{
    net::{SocketAddr, UdpSocket},
    process::Stdio,
    sync::atomic::{AtomicU16, Ordering},
    time::Duration,
};

use powerhand::{
    mock::Write,
    model::{Command, FaultKind, InstallMethod, MachineId, Power, Purpose},
};
use tempfile::TempDir;
use tokio::process::{self, Child};

use super::{admin, armed, cycle, open, power, refusal, relay, start, way};
use crate::approval;

const IPMI_SIM: &[&str] = &["tests/lab/ipmi-sim"];
const PYGHMI: &[&str] = &["python", "tests/lab/pyghmi_bmc.py"];
const KG: &str = "000102030405060708090a0b0c0d0e0f";

struct Simulator {
    socket: SocketAddr,
    address: String,
    _process: Child,
    folder: TempDir,
}

impl Simulator {
    async fn start(program: &[&str], ip: &str, kg: Option<&str>) -> Self {
        let folder = TempDir::new().unwrap();
        // Below the ports that the kernel hands out, so that no client takes it before the simulator has.
        static PORT: AtomicU16 = AtomicU16::new(20_623);
        let free = |_| UdpSocket::bind((ip, PORT.fetch_add(1, Ordering::Relaxed))).ok()?.local_addr().ok();
        let socket = (0..100).find_map(free).expect("a free port");
        let mut process = process::Command::new(program[0])
            .args(&program[1..])
            .arg(folder.path())
            .args([ip, &socket.port().to_string()])
            .args(kg)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let address = format!("ipmi://{socket}");
        let mut login = admin(&address);
        login.credentials.kg = kg.map(|kg| format!("0x{kg}").into());
        while let Err(fault) = open(login.clone()).read(Purpose::Enrol).await {
            assert!(fault.message.contains("refused (os error"), "{program:?}: {fault}");
            assert!(process.try_wait().unwrap().is_none(), "{program:?} ended");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Self { socket, address, _process: process, folder }
    }

    fn writes(&self) -> Vec<String> {
        std::fs::read_to_string(self.folder.path().join("writes")).unwrap().lines().map(Into::into).collect()
    }
}

#[tokio::test]
#[ignore = "needs ipmi_sim and pyghmi"]
async fn both_are_identified_cycled_and_netbooted_over_ipv4_and_ipv6() {
    for (program, ip) in [(IPMI_SIM, "127.0.0.1"), (IPMI_SIM, "::1"), (PYGHMI, "127.0.0.1"), (PYGHMI, "::1")]
    {
        let simulator = Simulator::start(program, ip, None).await;
        let bmc = open(admin(&simulator.address));
        let reading = bmc.read(Purpose::Enrol).await.unwrap();
        assert_eq!(reading.identity.machine_id(), MachineId::parse("00112233-4455-6677-8899-aabbccddeeff"));
        assert_eq!(reading.may_control, Some(true));
        assert!(armed(&bmc).await.is_empty());
        cycle(&bmc).await;
        bmc.send(Command::Shutdown).await.unwrap();
        assert_eq!(power(&bmc).await, Power::Off);
        bmc.arm_installer(&approval(InstallMethod::Netboot)).await.unwrap();
        if program == PYGHMI {
            assert_eq!(armed(&bmc).await, ["Pxe"]);
        }
        bmc.clear_installer(InstallMethod::Netboot).await.unwrap();
        assert_eq!(simulator.writes(), ["power 0", "power 1", "shutdown 1", "boot pxe", "boot none"]);
    }
}

#[tokio::test]
#[ignore = "needs ipmi_sim and pyghmi"]
async fn both_take_the_bmc_key_and_refuse_a_wrong_key_or_password() {
    for program in [IPMI_SIM, PYGHMI] {
        let simulator = Simulator::start(program, "127.0.0.1", Some(KG)).await;
        let with = |password, kg: &str| {
            let mut way = way(&simulator.address, "admin", password);
            way.credentials.kg = Some(format!("0x{kg}").into());
            open(way)
        };
        assert_eq!(refusal(&with("secret", "abcd")).await, FaultKind::LoginRefused, "{program:?}");
        assert_eq!(refusal(&with("wrong", KG)).await, FaultKind::LoginRefused, "{program:?}");
        cycle(&with("secret", KG)).await;
    }
}

#[tokio::test]
#[ignore = "needs ipmi_sim"]
async fn ipmi_sim_lets_an_operator_fence_and_read_the_event_log() {
    let simulator = Simulator::start(IPMI_SIM, "127.0.0.1", None).await;
    assert_eq!(refusal(&open(way(&simulator.address, "nobody", "secret"))).await, FaultKind::LoginRefused);
    cycle(&open(admin(&format!("{}?privilegelevel=ADMINISTRATOR", simulator.address)))).await;

    let operator = open(way(&simulator.address, "operator", "secret"));
    cycle(&operator).await;
    let log = operator.event_log().await;
    assert!(log.len() == 2 && log[1].contains("Uncorrectable ECC"), "{log:?}");
}

#[tokio::test]
#[ignore = "needs ipmi_sim"]
async fn runs_in_a_row_never_fill_the_63_session_slots_of_ipmi_sim() {
    let simulator = Simulator::start(IPMI_SIM, "127.0.0.1", None).await;
    for run in 0..200 {
        assert_eq!(refusal(&open(way(&simulator.address, "admin", "wrong"))).await, FaultKind::LoginRefused);
        let bmc = open(admin(&simulator.address));
        assert_eq!(power(&bmc).await, Power::On);
        // The others are merely dropped.
        if run % 2 == 0 {
            bmc.close().await;
        }
    }
}

#[tokio::test]
#[ignore = "needs ipmi_sim and pyghmi"]
async fn spoilt_and_replayed_replies_of_both_never_give_a_wrong_state() {
    let check = async |program| {
        let simulator = Simulator::start(program, "127.0.0.1", None).await;
        relay::check_spoilt_replies(simulator.socket).await;
        relay::check_replayed_replies(simulator.socket).await;
    };
    tokio::join!(check(IPMI_SIM), check(PYGHMI));
}

#[tokio::test]
#[ignore = "needs ipmitool"]
async fn ipmitool_drives_our_mock_in_both_suites() {
    for options in ["-C 3", "-C 17", "-L OPERATOR -k key"] {
        let (machine, mock, _) = start(&[]).await;
        mock.state().kg = options.ends_with("key").then(|| b"key".into());
        let ipmitool = async |command: &str| {
            let port = mock.local_addr().port();
            let line = format!("-I lanplus -H 127.0.0.1 -p {port} -U admin -E {options} {command}");
            let mut program = process::Command::new("ipmitool");
            let output = program.args(line.split(' ')).env("IPMI_PASSWORD", "secret").output().await.unwrap();
            assert!(output.status.success(), "{line}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        ipmitool("chassis power off").await;
        assert_eq!(ipmitool("chassis power status").await, "Chassis Power is off\n");
        ipmitool("chassis bootdev pxe options=persistent").await;
        assert!(ipmitool("chassis bootparam get 5").await.contains("Force PXE"));
        ipmitool("chassis power on").await;
        assert!(ipmitool("mc guid smbios").await.contains(&machine.state().uuid.to_string()));
        assert_eq!(machine.writes(), [Write::ForceOff, Write::BootTarget(Some("Pxe".into())), Write::On]);
        assert_eq!(mock.state().open_sessions(), 0);
    }
}
