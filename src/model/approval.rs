//! A person's approval of one reinstall.
//!
//! Every call that can lead to an install takes an [`Approval`]. One comes only from a [`Grant`]
//! that has not lapsed, and a grant only from an [`Offer`] and its token.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a machine is handed to the user's installer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "(self.method == 'VirtualMedia') == has(self.image)", "message": "VirtualMedia needs image, and no other method takes it"},
    {"rule": "(self.method == 'HetznerLinux') == has(self.distribution)", "message": "HetznerLinux needs distribution, and no other method takes it"},
]))]
pub struct Installer {
    /// Netboot, VirtualMedia, HetznerRescue or HetznerLinux.
    pub method: InstallMethod,
    /// For VirtualMedia: the URL from which the BMC loads the installer's ISO image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub image: Option<String>,
    /// For HetznerLinux: the distribution, as Robot names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 200))]
    pub distribution: Option<String>,
    /// For the Hetzner methods: fingerprints of SSH keys stored in Robot. The root password is discarded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub authorized_keys: Vec<String>,
}

/// The ways to start an installer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstallMethod {
    Netboot,
    VirtualMedia,
    HetznerRescue,
    HetznerLinux,
}

impl InstallMethod {
    /// The boot targets that show as armed once this method is.
    pub fn targets(self) -> &'static [&'static str] {
        match self {
            Self::Netboot => &["Pxe"],
            Self::VirtualMedia => &["Cd", "UsbCd", "VirtualMedia"],
            Self::HetznerRescue => &["Rescue"],
            Self::HetznerLinux => &["Linux"],
        }
    }
}

/// A reinstall that a person can approve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    /// Put this in the annotation powerhand.io/approve-reprovision to approve. It works once.
    pub token: String,
    /// How the machine would be reinstalled.
    pub method: InstallMethod,
    /// The local volumes that may be lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    /// When the token stops working.
    pub expires: Timestamp,
    /// A digest of the host's UID, hardware, boot ID, method and volumes. The token dies with any change to it.
    pub basis: String,
    /// Whether the node was healthy when the offer was made. The token dies if that changes.
    pub node_healthy: bool,
}

/// An approval that has been used, stored until the installer has started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// What was approved.
    installer: Installer,
    /// The digest of what was on show when it was approved.
    basis: String,
    /// When it lapses.
    lapses: Timestamp,
}

/// Proof that a person approved this reinstall.
///
/// ```compile_fail
/// fn forge(installer: powerhand::model::Installer) -> powerhand::model::Approval {
///     powerhand::model::Approval { installer }
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Approval {
    installer: Installer,
}

impl Offer {
    /// Exchanges `token` for a grant that lasts `valid_for`. The token must be this offer's, the offer must
    /// not have expired, and `basis`, the digest of the machine as it is now, must be unchanged.
    pub fn accept(
        &self,
        token: &str,
        basis: &str,
        installer: &Installer,
        now: Timestamp,
        valid_for: Duration,
    ) -> Option<Grant> {
        let lapses = now.checked_add(valid_for).ok()?;
        (!token.is_empty() && token == self.token && basis == self.basis && now < self.expires)
            .then(|| Grant { installer: installer.clone(), basis: basis.into(), lapses })
    }
}

impl Grant {
    /// The approval, if the grant has not expired and `basis`, the digest of the machine as it is now, is
    /// unchanged.
    pub fn approval(&self, basis: &str, now: Timestamp) -> Option<Approval> {
        (basis == self.basis && now < self.lapses).then(|| Approval { installer: self.installer.clone() })
    }
}

impl Approval {
    /// What was approved.
    pub fn installer(&self) -> &Installer {
        &self.installer
    }
}
