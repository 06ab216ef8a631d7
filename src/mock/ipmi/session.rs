//! The BMC's side of RMCP+: logins, the session table, and sealed datagrams.
//!
//! It uses another cryptography library than the driver, so that they cannot share a mistake.

use std::{collections::HashMap, time::Instant};

use aws_lc_rs::{
    cipher::{AES_128, DecryptingKey, DecryptionContext, EncryptingKey, UnboundCipherKey},
    hmac,
    iv::FixedLength,
};
use uuid::Uuid;

use super::{IDLE_LIMIT, IpmiFault, IpmiState, commands};
use crate::mock::Machine;

/// The sessions, by the BMC's ID for each.
pub(super) type Table = HashMap<[u8; 4], Slot>;

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) used: Instant,
    console: [u8; 4],
    sha256: bool,
    /// The console's nonce, ours, and the role and name. Empty before RAKP 1.
    login: [Vec<u8>; 3],
    /// K1 and K2, once the session is active.
    keys: Option<[Vec<u8>; 2]>,
    /// The highest level that it may take, and its level now.
    pub(super) ceiling: u8,
    pub(super) level: u8,
    received: Vec<u32>,
    sent: u32,
}

impl Slot {
    fn hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let algorithm = if self.sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY };
        hmac::sign(&hmac::Key::new(algorithm, key), &parts.concat()).as_ref().to_vec()
    }

    fn short_hmac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        self.hmac(key, parts)[..self.trailer_length()].to_vec()
    }

    fn trailer_length(&self) -> usize {
        if self.sha256 { 16 } else { 12 }
    }

    fn unseal(&mut self, datagram: &[u8], body: &[u8]) -> Option<Vec<u8>> {
        let [k1, k2] = self.keys.as_ref()?;
        let end = datagram.len().checked_sub(self.trailer_length())?;
        let sequence = u32::from_le_bytes(datagram[10..14].try_into().ok()?);
        if self.short_hmac(k1, &[datagram.get(4..end)?]) != datagram[end..]
            || self.received.contains(&sequence)
        {
            return None;
        }
        self.received.truncate(32);
        self.received.insert(0, sequence);
        let (iv, text) = body.split_first_chunk::<16>()?;
        let mut text = text.to_vec();
        let key = DecryptingKey::cbc(UnboundCipherKey::new(&AES_128, &k2[..16]).ok()?).ok()?;
        key.decrypt(&mut text, DecryptionContext::Iv128(FixedLength::from(iv))).ok()?;
        let padding = text.pop()?;
        let pad = text.split_off(text.len().checked_sub(padding.into())?);
        pad.into_iter().eq(1..=padding).then_some(text)
    }

    fn seal(&mut self, mut text: Vec<u8>) -> Option<Vec<u8>> {
        let [k1, k2] = self.keys.as_ref()?;
        let mut padding = 0;
        while text.len() % 16 != 15 {
            padding += 1;
            text.push(padding);
        }
        text.push(padding);
        let key = EncryptingKey::cbc(UnboundCipherKey::new(&AES_128, &k2[..16]).ok()?).ok()?;
        let context = key.encrypt(&mut text).ok()?;
        let iv: &[u8] = (&context).try_into().ok()?;
        self.sent += 1;
        let mut datagram = wrap(0xc0, &[iv, &text].concat());
        datagram[6..10].copy_from_slice(&self.console);
        datagram[10..14].copy_from_slice(&self.sent.to_le_bytes());
        let fill = (4 - (datagram.len() + 2) % 4) % 4;
        datagram.extend(std::iter::repeat_n(0xff, fill).chain([fill as u8, 7]));
        datagram.extend(self.short_hmac(k1, &[&datagram[4..]]));
        Some(datagram)
    }
}

fn wrap(kind: u8, body: &[u8]) -> Vec<u8> {
    [&[6, 0, 0xff, 7, 6, kind][..], &[0; 8], &(body.len() as u16).to_le_bytes(), body].concat()
}

/// The answer to one datagram, if it gets any.
pub(super) fn answer(state: &mut IpmiState, machine: &Machine, datagram: &[u8]) -> Option<Vec<u8>> {
    state.sessions.retain(|_, slot| slot.used.elapsed() < IDLE_LIMIT);
    // Clients ask what the channel can do in the format of IPMI 1.5.
    if let [6, _, _, 7, 0, _, _, _, _, _, _, _, _, _, request @ ..] = datagram {
        let reply = commands::outside_session(state, request)?;
        return Some([&[6, 0, 0xff, 7][..], &[0; 9], &[reply.len() as u8], &reply].concat());
    }
    let &[6, _, _, 7, 6, kind, a, b, c, d, _, _, _, _, low, high, ref rest @ ..] = datagram else {
        return None;
    };
    let body = rest.get(..u16::from_le_bytes([low, high]).into())?;
    match kind {
        0x00 => Some(wrap(0, &commands::outside_session(state, body)?)),
        0x10 => Some(wrap(0x11, &open(state, body)?)),
        0x12 => Some(wrap(0x13, &rakp1(state, machine, body)?)),
        0x14 => Some(wrap(0x15, &rakp3(state, machine, body)?)),
        0xc0 => {
            let id = [a, b, c, d];
            let request = state.sessions.get_mut(&id)?.unseal(datagram, body)?;
            let mut slot = state.sessions.remove(&id)?;
            slot.used = Instant::now();
            let (reply, closed) = commands::inside_session(state, machine, &mut slot, id, &request);
            let sealed = reply.and_then(|reply| slot.seal(reply));
            if !closed {
                state.sessions.insert(id, slot);
            }
            sealed
        }
        _ => None,
    }
}

fn head(tag: u8, status: u8, console: &[u8]) -> Vec<u8> {
    [&[tag, status, 0, 0], console].concat()
}

fn open(state: &mut IpmiState, body: &[u8]) -> Option<Vec<u8>> {
    let body = body.first_chunk::<32>()?;
    let (tag, console) = (body[0], [body[4], body[5], body[6], body[7]]);
    let sha256 = match [body[12], body[20], body[28]] {
        _ if state.has(IpmiFault::Broken) => return Some(head(tag, 0x02, &console)),
        [3, 4, 1] if state.has(IpmiFault::SilentOnSuite17) => return None,
        [3, 4, 1]
            if state.has(IpmiFault::InvalidRoleOnSuite17)
                || (state.has(IpmiFault::Suite17OnlyReads) && body[1] > 2) =>
        {
            return Some(head(tag, 0x09, &console));
        }
        [3, 4, 1] if !state.has(IpmiFault::OnlySuite3) => true,
        [1, 1, 1] if !state.has(IpmiFault::OnlySuite17) => false,
        _ => return Some(head(tag, 0x11, &console)),
    };
    if state.sessions.len() >= state.session_slots {
        return Some(head(tag, 0x01, &console));
    }
    let id = (Uuid::new_v4().as_fields().0 | 1).to_le_bytes();
    let slot = Slot {
        used: Instant::now(),
        console,
        sha256,
        login: Default::default(),
        keys: None,
        ceiling: 0,
        level: 2,
        received: Vec::new(),
        sent: 0,
    };
    state.sessions.insert(id, slot);
    let mut reply =
        [&[tag, 0, if body[1] == 0 { 4 } else { body[1] }, 0], &console, &id, &body[8..]].concat();
    if state.has(IpmiFault::ChoosesNoEncryption) {
        reply[32] = 0;
    }
    Some(reply)
}

fn rakp1(state: &mut IpmiState, machine: &Machine, body: &[u8]) -> Option<Vec<u8>> {
    let (fixed, name) = body.split_first_chunk::<28>()?;
    let (tag, id, role) = (fixed[0], [fixed[4], fixed[5], fixed[6], fixed[7]], fixed[24]);
    let lenient = state.has(IpmiFault::GrantsAnyRoleAtLogin);
    let (disabled, untagged) =
        (state.has(IpmiFault::DisabledAccount), state.has(IpmiFault::UntaggedRefusals));
    let slot = state.sessions.get_mut(&id).filter(|slot| slot.keys.is_none())?;
    let console = slot.console;
    let refusal = match name.get(..fixed[27].into()) {
        name if name != Some(state.username.as_bytes()) => 0x0d,
        _ if disabled => 0x09,
        _ if role & 0x0f > state.privilege && !lenient => 0x0a,
        _ => 0,
    };
    if refusal != 0 {
        state.failed_logins += u32::from(refusal != 0x0a);
        state.sessions.remove(&id);
        return Some(if untagged {
            [head(0, refusal, &[0; 4]), vec![0; 32]].concat()
        } else {
            head(tag, refusal, &console)
        });
    }
    let account = [&[role, fixed[27]], state.username.as_bytes()].concat();
    slot.login = [fixed[8..24].to_vec(), Uuid::new_v4().as_bytes().to_vec(), account];
    slot.ceiling = state.privilege.min(role & 0x0f);
    let ([theirs, ours, account], guid) = (&slot.login, machine.state().uuid.to_bytes_le());
    let proof = slot.hmac(state.password.as_bytes(), &[&console, &id, theirs, ours, &guid, account]);
    Some([&head(tag, 0, &console)[..], ours, &guid, &proof].concat())
}

fn rakp3(state: &mut IpmiState, machine: &Machine, body: &[u8]) -> Option<Vec<u8>> {
    let (&[tag, status, _, _, id @ ..], proof) = body.split_first_chunk::<8>()?;
    let slot = state.sessions.get_mut(&id)?;
    let ([theirs, ours, account], password) = (&slot.login, state.password.as_bytes());
    if status != 0 || ours.is_empty() || proof != slot.hmac(password, &[ours, &slot.console, account]) {
        let reply = (status == 0).then(|| head(tag, 0x0f, &slot.console));
        // Nobody ends an active session without its keys.
        if slot.keys.is_none() {
            state.failed_logins += u32::from(!ours.is_empty());
            state.sessions.remove(&id);
        }
        return reply;
    }
    let secret = slot.hmac(state.kg.as_deref().unwrap_or(password), &[theirs, ours, account]);
    let check = slot.short_hmac(&secret, &[theirs, &id, &machine.state().uuid.to_bytes_le()]);
    state.logins += u32::from(slot.keys.is_none());
    slot.keys = Some([1, 2].map(|constant| slot.hmac(&secret, &[&[constant; 20]])));
    Some([head(tag, 0, &slot.console), check].concat())
}
