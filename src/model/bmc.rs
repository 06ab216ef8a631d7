//! How to reach a BMC.

use std::time::Duration;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

/// One way to reach a machine's BMC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.certificateSha256), has(self.caBundle), has(self.disableCertificateVerification) && self.disableCertificateVerification].filter(chosen, chosen).size() <= 1",
    "message": "choose one of certificateSha256, caBundle and disableCertificateVerification",
}]))]
pub struct BmcSpec {
    /// redfish://HOST[/PATH], redfish+http://HOST, ipmi://HOST[:PORT], any other Metal3 form, or hetzner://SERVER_NUMBER.
    #[schemars(length(min = 1, max = 512), extend("x-kubernetes-validations" = [{
        "rule": "!self.contains('@')",
        "message": "must not hold a login, which every viewer could read; put that in the Secret",
    }]))]
    pub address: String,
    /// A Secret in the controller's namespace, with username, password, and optionally alternatePassword and kg.
    #[schemars(length(min = 1, max = 253))]
    pub credentials_name: String,
    /// Trust only the certificate with this SHA-256 fingerprint, whatever its name and dates. Colons are optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([0-9a-fA-F]{2}:?){31}[0-9a-fA-F]{2}$"))]
    pub certificate_sha256: Option<String>,
    /// Trust only these authorities, in PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 262144))]
    pub ca_bundle: Option<String>,
    /// Trust any certificate. Whoever can intercept the connection then gets the password.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub disable_certificate_verification: bool,
    /// How to log in to Redfish. Basic by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<LoginMethod>,
    /// Use only this IPMI cipher suite. By default 17 is tried, then 3.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = [3, 17]))]
    pub cipher_suite: Option<u8>,
}

/// The ways to log in to Redfish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LoginMethod {
    #[default]
    Basic,
    Session,
}

/// A login to a BMC.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub username: String,
    pub password: SecretString,
    /// A second password to try while a fleet's is being rotated.
    pub alternate_password: Option<SecretString>,
    /// The IPMI BMC key, as text or as `0x` and hex digits.
    pub kg: Option<SecretString>,
}

/// How long no login is tried once a credential has been refused `refusals_in_a_row` times. One
/// refusal is one round, in which the password and its alternate may both have been tried.
///
/// A login during a lock-out can start that lock-out again, so the pause must be longer than the lock-out.
/// Most last 10 minutes or less, and the longest an hour. The pauses are 10.5, 21, 42 and then 63 minutes.
pub const fn login_pause(refusals_in_a_row: u32) -> Duration {
    let times = match refusals_in_a_row {
        0 | 1 => 1,
        2 => 2,
        3 => 4,
        _ => 6,
    };
    Duration::from_secs(630 * times)
}

/// The one line of a saved password, without the blank lines and the byte order mark that editors add. Spaces
/// are kept. A blank text gives an empty line, and a text of several lines gives `None`.
pub(crate) fn only_line(saved: &str) -> Option<&str> {
    let lines = saved.trim_start_matches('\u{feff}').split(['\r', '\n']);
    let mut lines = lines.filter(|line| !line.trim().is_empty());
    let first = lines.next().unwrap_or_default();
    lines.next().is_none().then_some(first)
}
