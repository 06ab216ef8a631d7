//! The binary as a process, and what Linux knows of it.

use std::{
    fs::{self, File},
    path::Path,
    process::Stdio,
};

use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use uuid::Uuid;

use crate::{OPTIONS, stage::until};

/// The unit of times in /proc.
const TICKS_A_SECOND: f64 = 100.0;

/// A program that sees none of the caller's proxies, logins or clusters.
pub(crate) fn isolated(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub(crate) fn powerhand(kubeconfig: &Path, args: &[&str]) -> Command {
    let mut command = isolated(&OPTIONS.binary);
    command.args(args).env("KUBECONFIG", kubeconfig);
    command
}

async fn fetch(url: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.get(url).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

/// `powerhand run`. It is killed when dropped.
pub(crate) struct Replica {
    pub(crate) pod: Uuid,
    child: Child,
    log: NamedTempFile,
}

impl Replica {
    pub(crate) fn start(kubeconfig: &Path, own_node: &str, pod: Uuid) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = powerhand(kubeconfig, &["run", "--listen=127.0.0.1:0", "--node-name", own_node]);
        command.arg(format!("--pod-uid={pod}"));
        Self { pod, child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until it has listed everything and planned as the leader.
    pub(crate) async fn until_leading(&self) {
        let listen = async || Some(self.log().split_once("listen=")?.1.split_once('\n')?.0.to_owned());
        let url = format!("http://{}/metrics", until("the controller to start", listen).await);
        let leads = async || fetch(&url).await.contains("powerhand_leader 1").then_some(());
        until("the controller to lead", leads).await;
    }

    fn pid(&self) -> u32 {
        self.child.id().expect("the controller runs")
    }

    /// Stops it as a kubelet would.
    pub(crate) async fn stop(mut self) {
        let signal = format!("kill -TERM {}", self.pid());
        assert!(isolated("sh").args(["-c", &signal]).status().await.unwrap().success());
        assert!(self.child.wait().await.unwrap().success());
    }

    /// Ends it with no warning.
    pub(crate) async fn crash(mut self) {
        self.child.kill().await.unwrap();
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid())).unwrap()
    }

    /// A line of its status, in MiB. `VmHWM` is the peak; `RssAnon` leaves out code, which Linux may drop.
    pub(crate) fn memory(&self, field: &str) -> f64 {
        let status = self.proc("status");
        let line = status.lines().find(|line| line.starts_with(field)).expect("the controller runs");
        line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// User and system time so far, in seconds.
    pub(crate) fn cpu(&self) -> f64 {
        let stat = self.proc("stat");
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
    }

    /// Open files, nearly all of them sockets.
    pub(crate) fn descriptors(&self) -> f64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count() as f64
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.log().lines().rev().take(30).for_each(|line| eprintln!("{line}"));
        }
    }
}
