//! The ways to an API server that a kubeconfig can name, and what the client does on them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::WatchParams, config::Kubeconfig};
use powerhand::{
    cluster::{self, Cluster, Watched},
    mock::fleet::direct,
    model::Host,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use url::Url;

use crate::harness::{Line, World, over_a_line};

scenarios!(
    a_command_goes_through_a_proxy_and_logs_in_with_a_program,
    a_watch_on_a_deaf_connection_resumes_with_no_new_list,
    a_slow_server_keeps_its_connections,
    many_open_requests_do_not_hold_up_another,
    the_controller_listens_on_both_families,
);

const PATIENCE: Duration = Duration::from_secs(45);

fn kubeconfig(world: &World) -> Kubeconfig {
    Kubeconfig::read_from(world.kubeconfig()).unwrap()
}

fn server_of(config: &Value) -> String {
    Url::parse(config["clusters"][0]["cluster"]["server"].as_str().unwrap()).unwrap().authority().into()
}

/// An HTTP and SOCKS5 proxy that leads only to `server`. It notes how each connection began.
async fn proxy(listener: TcpListener, server: String, greetings: Arc<Mutex<Vec<String>>>) {
    while let Ok((client, _)) = listener.accept().await {
        let (mut client, server, greetings) = (BufReader::new(client), server.clone(), greetings.clone());
        tokio::spawn(async move {
            let mut greeting = String::new();
            if client.fill_buf().await?.first() == Some(&5) {
                client.read_exact(&mut [0; 3]).await?;
                client.write_all(&[5, 0]).await?;
                client.read_exact(&mut [0; 10]).await?;
                client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
                greeting += "socks5";
            } else {
                while client.read_line(&mut greeting).await? > 2 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            }
            greetings.lock().unwrap().push(greeting);
            copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
        });
    }
}

async fn a_command_goes_through_a_proxy_and_logs_in_with_a_program(world: &mut World) {
    world.start(1, json!({})).await;
    let mut config = json!(kubeconfig(world));
    let token = config["users"][0]["user"]["token"].as_str().unwrap_or("any").to_owned();
    let api_version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token}});
    config["users"][0]["user"] = json!({"exec": {
        "apiVersion": api_version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never",
    }});
    let (listener, greetings) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::default());
    let address = listener.local_addr().unwrap();
    tokio::spawn(proxy(listener, server_of(&config), Arc::clone(&greetings)));

    for (scheme, expected) in [("http://olga:p%40ss@", "Basic b2xnYTpwQHNz"), ("socks5://", "socks5")] {
        config["clusters"][0]["cluster"]["proxy-url"] = format!("{scheme}{address}").into();
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &config).unwrap();

        let printed = world.powerhand(&["status", &format!("--kubeconfig={}", file.path().display())]).await;

        assert!(printed.contains("1 host: 1 Healthy"), "{printed}");
        assert!(
            greetings.lock().unwrap().iter().any(|greeting| greeting.contains(expected)),
            "{greetings:?}"
        );
    }
}

async fn behind_a_line(world: &World) -> (Cluster, tokio::sync::watch::Sender<Line>) {
    let (file, line) = over_a_line(kubeconfig(world)).await;
    let config = direct(Kubeconfig::read_from(file.path()).unwrap()).await.unwrap();
    (Cluster::new(cluster::client(config).unwrap()), line)
}

async fn a_watch_on_a_deaf_connection_resumes_with_no_new_list(world: &mut World) {
    world.join(1).await;
    world.enrol_all().await;
    let (cluster, line) = behind_a_line(world).await;
    let mut watch = cluster.watch::<Host>(None).boxed();
    while !matches!(watch.next().await, Some(Ok(Watched::InitDone))) {}

    for (round, state) in [Line::Up, Line::Deaf, Line::DeafAndEveryThird].into_iter().enumerate() {
        line.send_replace(state);
        world.annotate("node-1", "example.com/round", &round.to_string()).await;

        let (next, read) = tokio::join!(timeout(PATIENCE, watch.next()), cluster.get::<Host>("node-1"));

        assert!(matches!(next, Ok(Some(Ok(Watched::Apply(_))))) && read.is_ok(), "{next:?} {read:?}");
    }
}

async fn a_slow_server_keeps_its_connections(world: &mut World) {
    world.join(1).await;
    world.enrol_all().await;
    let (cluster, line) = behind_a_line(world).await;
    cluster.get::<Host>("node-1").await.unwrap();

    line.send_replace(Line::Paused);
    let resume = async {
        sleep(Duration::from_secs(5)).await;
        line.send_replace(Line::Up);
    };

    // A write is never sent again, so it would fail if its connection were replaced.
    let (written, ()) = tokio::join!(super::annotate(&cluster), resume);
    written.unwrap();
}

async fn many_open_requests_do_not_hold_up_another(world: &mut World) {
    let nodes = Api::<Node>::all(cluster::client(direct(kubeconfig(world)).await.unwrap()).unwrap());
    let params = WatchParams::default();

    let watches = timeout(PATIENCE, join_all((0..300).map(|_| nodes.watch(&params, "0")))).await.unwrap();

    assert!(watches.iter().all(Result::is_ok));
    timeout(PATIENCE, nodes.list(&Default::default())).await.unwrap().unwrap();
}

async fn the_controller_listens_on_both_families(world: &mut World) {
    let controller = world.spawn(&["run", "--listen=:0"]);
    let port = |_: &World| {
        controller.log().split_once("listen=")?.1.split_once('\n')?.0.rsplit(':').next()?.parse().ok()
    };
    let port: u16 = world.until_some("it listens", port).await;

    for address in ["127.0.0.1", "::1"] {
        let machine_has_it = TcpListener::bind((address, 0)).await.is_ok();
        assert_eq!(TcpStream::connect((address, port)).await.is_ok(), machine_has_it, "{address}");
    }
}
