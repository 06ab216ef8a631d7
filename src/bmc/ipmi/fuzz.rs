//! Runs arbitrary bytes through every RMCP+ parser.

use ipmi_rs_core::{
    connection::{IpmiCommand, Message},
    storage::sel::GetSelEntry,
};

use super::{
    commands::{self, GetBootFlags, GetGuid, GetManufacturer, GetPower},
    handshake::{Account, Handshake},
    packet::{Session, Suite, frame},
};
use crate::bmc::Login;

const ID: [u8; 4] = [1; 4];

/// Treats `bytes` as a datagram, as each payload, and as what a BMC that holds the keys might send.
///
/// # Panics
/// If bytes made without the keys are believed, or a reply answers the wrong request.
pub fn rmcp(bytes: &[u8]) {
    let password = "password".into();
    let login = Account::new(Login::new("admin", &password)).expect("the login is short enough");
    let question = Message::from(GetPower);
    for suite in [Suite::Sha1, Suite::Sha256] {
        let mut handshake = Handshake::new(&login, suite, 3, [1; 20]);
        for kind in [0x11, 0x13, 0x15] {
            let as_payload = frame(kind, [0; 4], 0, &[bytes]);
            let as_body = frame(kind, [0; 4], 0, &[&[1, 0, 0, 0], &ID, bytes]);
            for datagram in [bytes, &as_payload, &as_body] {
                handshake.opened(datagram);
                assert!(!matches!(handshake.challenged(datagram), Some(Ok(_))), "a forged RAKP 2 passed");
                assert_ne!(handshake.proved(datagram), Some(Ok(())), "a forged RAKP 4 passed");
            }
        }

        // With one ID for both directions, a session can seal its own replies.
        let secret = suite.signer(b"secret");
        let mut session = Session::new(suite, &secret, ID, ID);
        session.begin_request();
        let mut datagram = frame(0xc0, ID, 1, &[bytes]);
        assert_eq!(session.reply(&question, bytes), None);
        assert_eq!(session.reply(&question, &datagram), None);
        let (whole, short) = suite.code_lengths();
        let code = suite.signer(&secret.sign(&[&[1; 20]])[..whole]).sign(&[&datagram[4..]]);
        datagram.extend(&code[..short]);
        session.reply(&question, &datagram);

        for head in [&[][..], &[0x81, 1 << 2, 0, 0x20, 1 << 2, 0x01]] {
            let sealed = session.seal(&[head, bytes]);
            if let Some(reply) = session.reply(&question, &sealed) {
                let text = [head, bytes].concat();
                assert_eq!([text[1] >> 2, text[4] >> 2, text[5]], [1, 1, 1], "it answers another request");
                assert_eq!(reply.data, text[7..text.len() - 1]);
                let _ = reply.success("answer");
            }
        }
    }
    let _ = (GetPower::parse_success_response(bytes), GetGuid::parse_success_response(bytes));
    let _ =
        GetBootFlags::parse_success_response(bytes).map(|flags| (flags.armed(), flags.may_be_uefi_disk()));
    let _ = GetManufacturer::parse_success_response(bytes);
    let _ = GetSelEntry::parse_success_response(bytes).map(|found| commands::describe(&found.entry));
}
