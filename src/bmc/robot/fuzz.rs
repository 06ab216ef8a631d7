//! Runs arbitrary bytes through every parser of Robot's replies.

use super::reply::{self, Refusal};
use crate::model::{Power, printable};

/// Treats `body` as each of Robot's replies.
///
/// # Panics
/// If a server is read as off without Robot's word for it, or unprintable text gets out.
pub fn robot(body: &[u8]) {
    let mut texts = Vec::new();
    if let Ok(status) = reply::status(body, 1) {
        if let (Power::Off, Ok(json)) = (status.power(), crate::bmc::json::parse(body)) {
            assert_eq!(json["reset"]["operating_status"], "shut off");
        }
        texts.extend(status.server.addresses());
    }
    texts.extend(reply::servers(body).iter().flatten().flat_map(|(_, server)| server.addresses()));
    texts.extend(reply::armed(body).into_iter().flatten());
    texts.extend(reply::confirms(body, "reset").err().map(|fault| fault.message));
    texts.extend([400, 403, 404, 409, 500].map(|status| Refusal::new(status, body).fault().message));
    for text in texts {
        assert_eq!(printable(&text, 200), text.trim());
    }
}
