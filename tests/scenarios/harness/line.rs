//! A command's line to the API server, which can be cut.

use kube::config::Kubeconfig;
use tempfile::NamedTempFile;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use url::Url;

#[derive(Clone, Copy, PartialEq)]
pub enum Line {
    Up,
    /// Connections are closed.
    Cut,
    /// They stay open, and carry nothing.
    Stalled,
}

async fn relay(listener: TcpListener, server: String, line: watch::Receiver<Line>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let (mut line, mut server) = (line.clone(), TcpStream::connect(&server).await.unwrap());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = line.wait_for(|line| *line != Line::Up) => {}
                _ = copy_bidirectional(&mut client, &mut server) => return,
            }
            let _ = line.wait_for(|line| *line != Line::Stalled).await;
        });
    }
}

/// Saves `config` with a line laid before its server, and returns the line's switch.
pub async fn over_a_line(mut config: Kubeconfig) -> (NamedTempFile, watch::Sender<Line>) {
    let server = config.clusters[0].cluster.as_mut().unwrap().server.as_mut().unwrap();
    let mut url = Url::parse(server).unwrap();
    let listener = TcpListener::bind((url.host_str().unwrap(), 0)).await.unwrap();
    let (line, target) = (watch::Sender::new(Line::Up), url.authority().to_owned());
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    *server = url.into();
    tokio::spawn(relay(listener, target, line.subscribe()));

    let kubeconfig = NamedTempFile::new().unwrap();
    serde_json::to_writer(&kubeconfig, &config).unwrap();
    (kubeconfig, line)
}
