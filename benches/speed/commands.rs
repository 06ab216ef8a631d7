//! The binary's size, and the commands that read a whole fleet.

use std::{fmt::Write, process::Stdio, time::Instant};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    OPTIONS,
    browser::Browser,
    fleet::Size,
    replica::{isolated, powerhand},
    stage::{Stage, until},
    table::{Table, median, row},
};

const ROWS: usize = 50_000;

/// The median of three runs.
async fn time(table: &Table, what: String, has_target: bool, mut run: impl AsyncFnMut()) {
    let mut seconds = Vec::new();
    for _ in 0..3 {
        let began = Instant::now();
        run().await;
        seconds.push(began.elapsed().as_secs_f64());
    }
    table.add(row(what, median(seconds), "s").at_most(has_target.then_some(2.0)));
}

async fn printed(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) async fn offline(table: &Table) {
    let megabytes = OPTIONS.binary.metadata().unwrap().len() as f64 / 1e6;
    table.add(row("Stripped binary", megabytes, "MB").peer("120 MB, plus Python").at_most(20.0));

    let mut inventory = String::from("name,address,credentialsName,label:topology.kubernetes.io/zone\n");
    for index in 0..ROWS {
        writeln!(inventory, "node-{index},redfish://bmc-{index}.example,bmc,zone-{}", index % 3).unwrap();
    }
    let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    std::fs::write(&file, inventory).unwrap();
    time(table, format!("`import` of {ROWS} rows"), true, async || {
        let manifests = printed(isolated(&OPTIONS.binary).arg("import").arg(file.path())).await;
        assert_eq!(manifests.matches("kind: BareMetalHost").count(), ROWS);
    })
    .await;
}

pub(crate) async fn on_cluster(table: &Table, stage: &Stage, size: Size) {
    let has_target = size.is_bare();
    let (hosts, kubeconfig) = (stage.servers.len(), stage.plane.kubeconfig());
    time(table, format!("`status`, {size}"), has_target, async || {
        assert!(
            printed(&mut powerhand(&kubeconfig, &["status"])).await.starts_with(&format!("{hosts} hosts"))
        );
    })
    .await;
    // It exits 1 here, as there is no Deployment.
    time(table, format!("`doctor`, {size}"), has_target, async || {
        let findings = printed(&mut powerhand(&kubeconfig, &["doctor", "-o", "json"])).await;
        assert!(findings.contains("\"ok\"") && !findings.contains("\"skipped\""), "{findings}");
    })
    .await;
    time(table, format!("`explain`, {size}"), false, async || {
        assert!(printed(&mut powerhand(&kubeconfig, &["explain", "node-0"])).await.starts_with("node-0 is"));
    })
    .await;
    time(table, format!("`cancel` of one host, {size}"), false, async || {
        assert!(printed(&mut powerhand(&kubeconfig, &["cancel", "node-0"])).await.starts_with("No action"));
    })
    .await;
}

pub(crate) async fn page(table: &Table, stage: &Stage, browser: Browser) {
    let (hosts, kubeconfig) = (stage.servers.len(), stage.plane.kubeconfig());
    time(table, format!("`ui`, from its start to the page drawn in Chromium, {hosts} hosts"), true, async || {
        let mut ui = powerhand(&kubeconfig, &["ui", "--listen=0"]).stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(ui.stdout.take().unwrap())
            .lines()
            .next_line()
            .await
            .unwrap()
            .expect("its address");
        browser.visit(&url).await;
        let drawn = "new Promise((done) => requestAnimationFrame(() => setTimeout(done, 0, document.querySelectorAll('.slot').length)))";
        until("the page", async || (browser.evaluate(drawn).await == hosts).then_some(())).await;
    })
    .await;
}
