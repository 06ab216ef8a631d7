//! The `powerhand` binary and `kubectl`, pointed at a scenario's cluster.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    process::{ExitStatus, Stdio},
};

use kube::config::Kubeconfig;
use tokio::{
    process::{Child, Command},
    sync::watch,
};

use super::{Line, Output, World, control_plane, over_a_line};

/// How a command ended.
#[derive(Debug)]
pub struct Printed {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A command that runs on, such as `powerhand run`. It is killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    output: Output,
}

impl World {
    /// The binary, with an admin's kubeconfig.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_powerhand"));
        command.args(args).env("KUBECONFIG", self.kubeconfig()).env_remove("NODE_NAME");
        command.envs(self.robot().map(|robot| ("POWERHAND_ROBOT_URL", robot.url().to_string())));
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy").stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a command as an admin, however it ends.
    pub async fn try_powerhand(&self, args: &[&str]) -> Printed {
        let ended = tokio::time::timeout(super::world::PATIENCE * 2, self.command(args).output()).await;
        let ended = ended.expect("the command ends").unwrap();
        self.output.clone().write_all(&[&ended.stdout[..], &ended.stderr].concat()).unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        self.witness.catch_up().await.unwrap();
        Printed { code: ended.status.code(), stdout: text(&ended.stdout), stderr: text(&ended.stderr) }
    }

    /// Runs a command as an admin, and returns its standard output. It must succeed.
    pub async fn powerhand(&self, args: &[&str]) -> String {
        let printed = self.try_powerhand(args).await;
        assert_eq!(printed.code, Some(0), "powerhand {}: {printed:#?}", args.join(" "));
        printed.stdout
    }

    /// Starts a command with the controller's own rights. It keeps real time.
    pub fn spawn(&self, args: &[&str]) -> Process {
        let log = self.dir.path().join(uuid::Uuid::new_v4().to_string());
        let file = File::create(&log).unwrap();
        let mut command = self.command(args);
        command
            .env("KUBECONFIG", self.dir.path().join("controller"))
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        Process { child: command.spawn().unwrap(), log, output: self.output.clone() }
    }

    /// Starts `powerhand run` behind a line, and returns the line's switch too.
    pub async fn run_over_a_line(&self) -> (Process, watch::Sender<Line>) {
        let (config, line) =
            over_a_line(Kubeconfig::read_from(self.dir.path().join("controller")).unwrap()).await;
        let path = self.dir.path().join(uuid::Uuid::new_v4().to_string());
        fs::copy(config, &path).unwrap();
        (self.spawn(&["run", "--listen=127.0.0.1:0", &format!("--kubeconfig={}", path.display())]), line)
    }

    /// Runs `kubectl` as an admin. Nobody knows what that leaves behind, so a real control plane
    /// is not used again.
    pub async fn kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        self.admin.deeds().created.insert("whatever kubectl made".into());
        let (kubeconfig, input) = (self.kubeconfig(), input.to_owned());
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let run = move || {
            control_plane::kubectl(&kubeconfig, &Vec::from_iter(args.iter().map(String::as_str)), &input)
        };
        tokio::task::spawn_blocking(run).await.unwrap()
    }
}

impl Process {
    /// What it has printed so far, on either stream.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Sends it a signal, such as `TERM` or `STOP`.
    pub async fn signal(&self, name: &str) {
        let send = format!("kill -{name} {}", self.child.id().expect("it has not ended"));
        assert!(Command::new("sh").args(["-c", &send]).status().await.unwrap().success());
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let log = self.log();
        self.output.write_all(log.as_bytes()).ok();
    }
}
