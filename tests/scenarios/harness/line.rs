//! A process's line to the API server, which can be cut. It carries TCP, as a load balancer does,
//! so it acknowledges whatever it is sent.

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
    /// Old and new ones carry nothing until it is up again, and then go on, as with a very slow server.
    Paused,
    /// Those that are open carry nothing ever again, as when their server's machine dies. New ones work.
    Deaf,
    /// The same, and so does every third new one, as behind a Service that still has the dead server.
    DeafAndEveryThird,
}

async fn relay(listener: TcpListener, server: String, line: watch::Receiver<Line>) {
    for number in 0.. {
        let Ok((client, _)) = listener.accept().await else { return };
        let server = TcpStream::connect(&server).await.unwrap();
        tokio::spawn(carry(client, server, number, line.clone()));
    }
}

async fn carry(mut client: TcpStream, mut server: TcpStream, number: u64, mut line: watch::Receiver<Line>) {
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let mut state = match *line.borrow_and_update() {
        Line::Deaf => Line::Up,
        Line::DeafAndEveryThird if !number.is_multiple_of(3) => Line::Up,
        state => state,
    };
    let mut copy = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
    while matches!(state, Line::Up | Line::Paused) {
        tokio::select! {
            biased;
            Ok(()) = line.changed() => state = *line.borrow_and_update(),
            _ = &mut copy, if state == Line::Up => return,
            else => return,
        }
    }
    let is_deaf = matches!(state, Line::Deaf | Line::DeafAndEveryThird);
    let _ = line.wait_for(|line| !is_deaf && *line != Line::Stalled).await;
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
