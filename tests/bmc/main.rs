//! The drivers, against our mocks and other people's simulators.
#![allow(clippy::unwrap_used, clippy::panic)]

mod ipmi;
mod parsers;
mod redfish;
mod robot;
mod slow;

use std::time::Duration;

use jiff::Timestamp;
use powerhand::model::{Approval, InstallMethod, Installer, Offer};

/// An approval of `method`, got the only way there is.
fn approval(method: InstallMethod) -> Approval {
    let installer = Installer {
        method,
        image: (method == InstallMethod::VirtualMedia).then(|| "http://127.0.0.1/installer.iso".into()),
        distribution: (method == InstallMethod::HetznerLinux).then(|| "Debian 12 base".into()),
        authorized_keys: vec!["aa:bb".into()],
    };
    let (token, basis, now) = ("token", "basis", Timestamp::UNIX_EPOCH);
    let offer = Offer {
        token: token.into(),
        method,
        volumes: Vec::new(),
        expires: Timestamp::MAX,
        basis: basis.into(),
        node_healthy: false,
    };
    offer.accept(token, basis, &installer, now, Duration::from_secs(1)).unwrap().approval(basis, now).unwrap()
}
