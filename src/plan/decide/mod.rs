//! What a host needs, and which action may start.

mod admission;
mod incident;
mod repair;
mod reprovision;
mod rescue;

pub(crate) use self::{
    admission::admit,
    incident::follow_incident,
    reprovision::offer_reinstall,
    rescue::{Rescue, without_api_server, without_status},
};
