//! `plan` alone, on the objects of a live cluster. It is the one figure taken inside this process.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use powerhand::{
    cluster::Cluster,
    model::NodeLease,
    observe::{Change, Contact, Event, Snapshot},
    plan::plan,
};

fn listed<T>(event: fn(Change<T>) -> Event, objects: Vec<T>) -> Vec<Event> {
    let objects = objects.into_iter().map(|object| Change::Listed(Box::new(object)));
    objects.chain([Change::ListEnd]).map(event).collect()
}

/// More than a processor's caches hold.
const CACHES: usize = 256 << 20;

/// A leader's pass in which every host takes its turn: with cold caches, as after a pause, and with
/// warm ones. Each is the fastest of many, since the control plane beside us only ever adds time.
pub(crate) async fn milliseconds(cluster: &Cluster) -> [f64; 2] {
    let leases: Vec<NodeLease> = cluster.list().await.unwrap();
    let renew =
        |lease: &NodeLease| NodeLease { version: lease.version + 1, renewed: "now".into(), ..lease.clone() };
    let heartbeats = leases.iter().map(|lease| Event::Lease(Change::Seen(Box::new(renew(lease))))).collect();
    let now = Timestamp::now();
    let events = [
        listed(Event::Node, cluster.list().await.unwrap()),
        listed(Event::Host, cluster.list().await.unwrap()),
        listed(Event::Policy, cluster.list().await.unwrap()),
        listed(Event::Lease, leases),
        listed(Event::Action, cluster.list().await.unwrap()),
        listed(Event::Remediation, Vec::new()),
        listed(Event::Secret, Vec::new()),
        vec![Event::Contact(Contact { term_ends: Some(now + Duration::from_secs(10)), alone: false })],
        heartbeats,
    ];
    let mut snapshot = Snapshot::new(None);
    events.into_iter().flatten().for_each(|event| _ = snapshot.apply(event, now));
    assert!(
        snapshot.is_synced()
            && snapshot.connectivity.leads(now)
            && !snapshot.connectivity.is_disconnected(now)
    );
    let mut other_work = vec![0_u8; CACHES];
    [CACHES, 0].map(|spoiled| {
        let pass = |_| {
            black_box(&mut other_work[..spoiled]).iter_mut().step_by(64).for_each(|byte| *byte += 1);
            let began = Instant::now();
            black_box(plan(black_box(&snapshot), now));
            began.elapsed()
        };
        (0..30).map(pass).min().unwrap().as_secs_f64() * 1000.0
    })
}
