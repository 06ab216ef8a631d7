//! The public captures of real BMCs, in front of simulated servers.

use std::{env, fs, path::PathBuf};

use powerhand::mock::{
    MockBmc,
    fleet::{PASSWORD, Server},
};
use serde_json::{Value, json};

/// The folder of each capture, in order of name.
pub fn captures() -> Vec<PathBuf> {
    let data = env::var_os("POWERHAND_TEST_DATA").expect("POWERHAND_TEST_DATA names the public test data");
    let folders =
        fs::read_dir(PathBuf::from(data).join("redfish")).unwrap().map(|entry| entry.unwrap().path());
    let mut captures: Vec<PathBuf> = folders.filter(|folder| folder.join("redfish/v1").is_dir()).collect();
    captures.sort();
    assert!(captures.len() >= 15, "captures are missing: {captures:?}");
    captures
}

/// Puts a capture in place of a server's BMC. Returns what its host's spec needs, since some have no UUID.
pub async fn put_behind(server: &mut Server, capture: &std::path::Path) -> Value {
    server.bmc = MockBmc::from_capture(capture, server.machine.clone()).await.unwrap();
    server.bmc.set_password(PASSWORD);
    match capture.file_name().unwrap().to_str().unwrap() {
        "hpe-cray-ex425" => json!({"identity": {"serial": "HA19340017"}}),
        "nvidia-bluefield3-dpu" => json!({"identity": {"serial": "MT2423600ANG"}}),
        "openbmc-stock-2.15" => json!({"identity": {"unchecked": true}}),
        _ => json!({}),
    }
}
