//! A real BMC's resources, served in place of the mock's own.

use std::{collections::BTreeMap, fs, io, path::Path};

use hyper::Method;
use serde_json::Value;

use super::service::{Call, Outcome, Service};
use crate::mock::Write;

const SYSTEMS: &str = "/redfish/v1/Systems";

/// The resources of a capture, by their paths without a final slash.
pub(super) struct Capture {
    resources: BTreeMap<String, Value>,
    /// The path of the System that stands for the machine.
    system: String,
}

fn reset_target(resource: &Value) -> Option<&str> {
    resource["Actions"]["#ComputerSystem.Reset"]["target"].as_str()
}

fn read_tree(folder: &Path, path: &str, resources: &mut BTreeMap<String, Value>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            read_tree(&entry.path(), &format!("{path}/{}", entry.file_name().display()), resources)?;
        } else if entry.file_name() == "index.json" {
            let resource = serde_json::from_slice(&fs::read(entry.path())?)
                .map_err(|error| io::Error::other(format!("{}: {error}", entry.path().display())))?;
            resources.insert(path.into(), resource);
        }
    }
    Ok(())
}

impl Capture {
    /// Reads a folder in the DMTF's mockup layout. The machine is `system`, or else the first
    /// System that can be reset.
    pub(super) fn load(folder: &Path, system: Option<&str>) -> io::Result<Self> {
        let mut capture = Self { resources: BTreeMap::new(), system: String::new() };
        read_tree(folder, "", &mut capture.resources)?;
        let found = capture.resettable().find(|path| system.is_none_or(|system| system == *path));
        let missing =
            || io::Error::other(format!("{} has no such System that can be reset", folder.display()));
        capture.system = found.ok_or_else(missing)?.into();
        Ok(capture)
    }

    fn resettable(&self) -> impl Iterator<Item = &str> {
        let systems = self.resources.iter().filter(|(_, resource)| reset_target(resource).is_some());
        systems.map(|(path, _)| path.as_str())
    }

    /// The path that an address needs, which is empty if a client can find the machine alone.
    pub(super) fn address_path(&self) -> &str {
        let plain = self.resettable().count() == 1 && self.resources.contains_key(SYSTEMS);
        if plain { "" } else { &self.system }
    }

    pub(super) fn resource(&self, path: &str) -> Option<&Value> {
        self.resources.get(path)
    }
}

impl Service {
    /// Answers from the capture. It holds no writes, so only the machine's reset action works.
    pub(super) fn replay(&self, capture: &Capture, call: &Call, path: &str) -> Outcome {
        let (method, machine) = (&call.head.method, &self.machines[0]);
        if method != Method::GET {
            let target = capture.resource(&capture.system).and_then(reset_target);
            if method == Method::POST && target.is_some_and(|target| target.trim_end_matches('/') == path) {
                return self.refuse(call, machine).unwrap_or_else(|| self.reset(call, machine));
            }
            machine.write(Write::Other(format!("{method} {path}")));
            return self.message(405, "ActionNotSupported");
        }
        let Some(mut resource) = capture.resource(path).cloned() else {
            return self.message(404, "ResourceMissingAtURI");
        };
        if path == capture.system {
            let state = machine.state();
            resource["PowerState"] = self.power_state(&state);
            if resource["UUID"].is_string() {
                resource["UUID"] = state.uuid.to_string().into();
            }
        }
        Outcome::new(200, resource)
    }
}
