//! Reads the objects through which others could reinstall a host.

use crate::{
    cluster::{Cluster, Error, Metal3Host, found},
    model::{Meta, names},
    observe::Owners,
};

pub(super) async fn owners(
    cluster: &Cluster,
    machine: Option<String>,
    metal3: Option<String>,
) -> Result<Owners, Error> {
    let gap_in = |owner: String, meta: Option<Meta>| match meta {
        None => Some(Owners::Elsewhere(owner)),
        Some(meta) => (!meta.labels.is_true(names::PROTECTED)).then_some(Owners::Unlabelled(owner)),
    };
    let mut gap = None;
    if let Some(path) = machine {
        let machine = cluster.machine(&path).await?;
        let (meta, hetzner_machine) = machine.map(|it| (it.meta, it.hetzner_machine)).unzip();
        gap = gap_in(format!("Machine {path}"), meta);
        if let Some(path) = hetzner_machine.flatten().filter(|_| gap.is_none()) {
            let host = cluster.hetzner_host(&path).await?;
            let name = host.as_ref().map_or(format!("of {path}"), |host| host.name.clone());
            gap = gap_in(format!("HetznerBareMetalHost {name}"), host);
        }
    }
    if let Some(path) = metal3.filter(|_| gap.is_none()) {
        gap = gap_in(
            format!("Metal3 host {path}"),
            found(cluster.get::<Metal3Host>(&path).await)?.map(|host| host.meta),
        );
    }
    Ok(gap.unwrap_or(Owners::Labelled))
}
