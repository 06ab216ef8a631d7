//! What the mock's BMC does with each IPMI request.

use std::time::Duration;

use super::{IpmiFault, IpmiState, session::Slot};
use crate::mock::{Machine, Supply, Write};

const CHASSIS: u8 = 0x00;
const APP: u8 = 0x06;
const STORAGE: u8 = 0x0a;
const OPERATOR: u8 = 3;
/// Boot devices by their selector.
const DEVICES: [(u8, &str); 5] = [(1, "Pxe"), (2, "Hdd"), (4, "Diags"), (5, "Cd"), (6, "BiosSetup")];

/// The data of a reply, or its completion code.
type Outcome = Result<Vec<u8>, u8>;

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| byte.wrapping_add(sum))
}

/// The network function, command and data of a request whose checksums are right.
fn parse(request: &[u8]) -> Option<(u8, u8, &[u8])> {
    let [_, function, _, _, _, command, data @ .., _] = request else { return None };
    (sum(&request[..3]) == 0 && sum(&request[3..]) == 0).then_some((function >> 2, *command, data))
}

fn respond(request: &[u8], outcome: Outcome) -> Vec<u8> {
    let mut reply = vec![request[3], request[1] | 4, 0, request[0], request[4], request[5]];
    reply[2] = sum(&reply[..2]).wrapping_neg();
    reply.push(*outcome.as_ref().err().unwrap_or(&0));
    reply.extend(outcome.unwrap_or_default());
    reply.push(sum(&reply[3..]).wrapping_neg());
    reply
}

/// Answers the two questions that need no login.
pub(super) fn outside_session(state: &IpmiState, request: &[u8]) -> Option<Vec<u8>> {
    let data = match parse(request)? {
        (APP, 0x38, _) => vec![1, 0x80, if state.kg.is_some() { 0x24 } else { 0x04 }, 0x02, 0, 0, 0, 0],
        (APP, 0x54, [_, _, page]) => {
            let mut list = vec![1];
            if page & 0x3f == 0 && !state.has(IpmiFault::OnlySuite17) {
                list.extend([0xc0, 3, 0x01, 0x41, 0x81]);
            }
            if page & 0x3f == 0 && !state.has(IpmiFault::OnlySuite3) {
                list.extend([0xc0, 17, 0x03, 0x44, 0x81]);
            }
            list
        }
        _ => return None,
    };
    Some(respond(request, Ok(data)))
}

/// The reply, if there is one, and whether the session is now closed.
pub(super) fn inside_session(
    state: &mut IpmiState,
    machine: &Machine,
    slot: &mut Slot,
    id: [u8; 4],
    request: &[u8],
) -> (Option<Vec<u8>>, bool) {
    let Some(parsed) = parse(request) else { return (None, false) };
    if state.flags_lapse.take_if(|at| *at <= machine.clock().now()).is_some() {
        machine.state().boot_target = None;
    }
    let outcome = match parsed {
        (APP, 0x3c, session) if session == id => return (Some(respond(request, Ok(Vec::new()))), true),
        _ if state.has(IpmiFault::SilentInSession) => return (None, false),
        _ if state.has(IpmiFault::Broken) => Err(0xff),
        (APP, 0x3c, _) => Err(0x87),
        (APP, 0x3b, &[level]) if level > slot.ceiling => Err(0x81),
        (APP, 0x3b, &[level]) => {
            slot.level = if level == 0 { slot.level } else { level };
            Ok(vec![slot.level])
        }
        (CHASSIS, ..) if state.has(IpmiFault::Busy) || state.take(IpmiFault::BusyOnce) => Err(0xc0),
        (CHASSIS, 0x02 | 0x08 | 0x09, _) if slot.level < OPERATOR => Err(0xd4),
        (CHASSIS, 0x01, _) if state.has(IpmiFault::ShortStatus) => Ok(vec![0]),
        (CHASSIS, 0x01, _) => Ok(vec![u8::from(is_on(machine)), 0, 0]),
        (CHASSIS, 0x02, &[directive]) => {
            let outcome = control(state, machine, directive);
            if state.has(IpmiFault::LostCommandReply) {
                return (None, false);
            }
            outcome
        }
        (CHASSIS, 0x08 | 0x09, _) if state.has(IpmiFault::NoBootOptions) => Err(0xc1),
        (CHASSIS, 0x08 | 0x09, _) if state.has(IpmiFault::BootOptionsFail) => Err(0xff),
        (CHASSIS, 0x08, data) => set_boot_option(state, machine, data),
        (CHASSIS, 0x09, &[5, ..]) => Ok(boot_flags(state, machine)),
        (CHASSIS, 0x09, _) => Err(0x80),
        (APP, 0x37, _) if state.has(IpmiFault::GuidFails) => Err(0xff),
        (APP, 0x01, _) if state.has(IpmiFault::SupermicroUefi) => {
            Ok(vec![0x20, 1, 1, 0, 2, 0x84, 0x7c, 0x2a, 0, 0, 0])
        }
        (APP, 0x01, _) => Ok(vec![0x20, 1, 1, 0, 2, 0x84, 0, 0, 0, 0, 0]),
        (APP, 0x37, _) if !state.has(IpmiFault::NoGuid) => {
            let uuid = state.guid.unwrap_or(machine.state().uuid);
            let reversed = state.has(IpmiFault::ReversedGuid);
            Ok(if reversed { uuid.as_u128().to_le_bytes() } else { uuid.to_bytes_le() }.into())
        }
        (STORAGE, 0x43, &[_, _, low, high, ..]) => event(state, machine, u16::from_le_bytes([low, high])),
        _ => Err(0xc1),
    };
    let mut reply = respond(request, outcome);
    if state.has(IpmiFault::BadChecksums) {
        reply[2] ^= 0x55;
    }
    (Some(reply), false)
}

fn is_on(machine: &Machine) -> bool {
    matches!(machine.state().supply, Supply::On | Supply::PoweringOff)
}

fn control(state: &mut IpmiState, machine: &Machine, directive: u8) -> Outcome {
    let write = match directive {
        0 => Write::ForceOff,
        1 => Write::On,
        2 | 3 => Write::Reset,
        5 => Write::Shutdown,
        _ => return Err(0xcc),
    };
    if state.has(IpmiFault::RefusesSameState) && is_on(machine) == (write == Write::On) {
        return Err(0xd5);
    }
    state.flags_lapse = None;
    match state.has(IpmiFault::IgnoresCommands) {
        true => machine.ignore(write),
        false => machine.write(write),
    }
    if state.has(IpmiFault::ActsButReportsTimeout) { Err(0xc3) } else { Ok(Vec::new()) }
}

fn devices(state: &IpmiState) -> impl Iterator<Item = (u8, &'static str)> {
    state.has(IpmiFault::SupermicroUefi).then_some((9, "Hdd")).into_iter().chain(DEVICES)
}

fn set_boot_option(state: &mut IpmiState, machine: &Machine, data: &[u8]) -> Outcome {
    match *data {
        [0 | 4, ..] => {}
        [3, clearing] => state.keeps_boot_flags = clearing & 0x08 != 0,
        [5, ..] if state.has(IpmiFault::IgnoresBootFlags) => {
            machine.ignore(Write::Other("boot flags".into()))
        }
        [5, flags, device, _, _, _] => {
            let target =
                devices(state).find(|(selector, _)| flags & 0x80 != 0 && *selector == device >> 2 & 15);
            machine.write(Write::BootTarget(target.map(|(_, name)| name.into())));
            machine.state().boot_target_persists = flags & 0x40 != 0;
            state.last_device = device;
            state.flags_lapse = (target.is_some() && !state.keeps_boot_flags)
                .then(|| machine.clock().now() + Duration::from_secs(60));
        }
        _ => return Err(0x80),
    }
    Ok(Vec::new())
}

fn boot_flags(state: &IpmiState, machine: &Machine) -> Vec<u8> {
    let machine = machine.state();
    let (flags, device) = match &machine.boot_target {
        // A boot clears the valid bit and leaves the device.
        None => (0, state.last_device),
        Some(target) => {
            let selector = devices(state).find(|(_, name)| name == target).map_or(9, |device| device.0);
            (if machine.boot_target_persists { 0xe0 } else { 0xa0 }, selector << 2)
        }
    };
    vec![1, 5, flags, device, 0, 0, 0]
}

fn event(state: &IpmiState, machine: &Machine, id: u16) -> Outcome {
    let step = if state.has(IpmiFault::SparseEventIds) { 20 } else { 1 };
    let machine = machine.state();
    let count = machine.events.len().min(3000) as u16;
    let number = match id {
        0 => 1,
        0xffff => count,
        _ if id.is_multiple_of(step) => id / step,
        _ => 0,
    };
    let (time, text) = machine.events.get(usize::from(number).wrapping_sub(1)).ok_or(0xcb)?;
    // Memory: uncorrectable ECC. Power supply: input lost. System event: undetermined failure.
    let (sensor, offset) = match text {
        _ if text.contains("memory") => (0x0c, 1),
        _ if text.contains("Power") => (0x08, 3),
        _ => (0x12, 2),
    };
    let next = if number >= count { 0xffff } else { (number + 1) * step };
    let record = [0x20, 0, 4, sensor, number as u8, 0x6f, offset, 0xff, 0xff];
    let seconds = (time.as_second() as u32).to_le_bytes();
    Ok([&next.to_le_bytes()[..], &(number * step).to_le_bytes(), &[2], &seconds, &record].concat())
}
