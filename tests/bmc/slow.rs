//! Slow BMCs: that the mocks are as slow as they are told to be, and that the drivers bear it.

use std::time::Duration;

use powerhand::{
    bmc::{Bmc, Connector, Endpoint},
    clock::Clock,
    mock::{
        Machine, MockBmc, Protocol, RedfishFault, RedfishOptions, RedfishServer, Write, fleet::eventually,
    },
    model::{BmcSpec, Command, InstallMethod, LoginMethod, Power, Purpose},
};

fn open(mock: &MockBmc, clock: Clock) -> Bmc {
    let way = Endpoint { spec: mock.spec(), credentials: mock.credentials() };
    Connector::new(clock, mock.robot_url()).open(way.into()).unwrap()
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, async || Ok(holds().then_some(()))).await.unwrap();
}

#[tokio::test]
async fn every_mock_takes_its_latency_on_the_clock_of_its_machine() {
    for protocol in [Protocol::Redfish, Protocol::Ipmi, Protocol::Robot] {
        let (clock, latency) = (Clock::fast(100), Duration::from_secs(10));
        let mock = MockBmc::start(protocol, Machine::new(clock)).await.unwrap();
        let bmc = open(&mock, clock);
        mock.set_latency(latency);
        let asked = clock.now();
        assert_eq!(bmc.read(Purpose::Power).await.unwrap().power, Power::On, "{protocol:?}");
        assert!(clock.now() >= asked + latency, "{protocol:?}");
    }
}

#[tokio::test]
async fn a_slow_answer_is_an_old_one_and_a_command_acts_after_its_client_has_gone() {
    let clock = Clock::fast(10);
    let machine = Machine::new(clock);
    let mock = MockBmc::start(Protocol::Redfish, machine.clone()).await.unwrap();
    let (bmc, server) = (open(&mock, clock), mock.redfish().unwrap());
    bmc.read(Purpose::Power).await.unwrap();
    let latency = Duration::from_secs(5);
    mock.set_latency(latency);
    server.set_fault(RedfishFault::OneAtATime, true);

    let before = server.requests();
    let (reading, ()) = tokio::join!(bmc.read(Purpose::Power), async {
        until("the read to arrive", || server.requests() > before).await;
        tokio::task::yield_now().await;
        machine.lose_power();
    });
    assert_eq!(reading.unwrap().power, Power::On);

    tokio::select! {
        result = bmc.send(Command::On) => panic!("answered at once: {result:?}"),
        () = until("the command to arrive", || server.requests() > before + 1) => {}
    }
    let command = server.request_log().pop().unwrap();
    assert_eq!(command.method, "POST");
    assert_eq!(bmc.read(Purpose::Power).await.unwrap().power, Power::On);
    assert!(clock.now() >= command.at + 2 * latency);
    assert_eq!(machine.writes(), [Write::On]);
}

#[tokio::test]
async fn a_host_waits_for_another_s_login_and_not_for_its_whole_boot_check() {
    let clock = Clock::fast(10);
    let mock = MockBmc::start(Protocol::Redfish, Machine::new(clock)).await.unwrap();
    let server = mock.redfish().unwrap();
    let (connector, second) = (Connector::new(clock, None), server.add(Machine::new(clock)));
    let [first, second] = [mock.spec(), second]
        .map(|spec| connector.open(Endpoint { spec, credentials: mock.credentials() }.into()).unwrap());
    mock.set_latency(Duration::from_secs(5));

    let (boot, power) = tokio::join!(first.read(Purpose::Boot), async {
        until("the boot check to start", || server.requests() > 0).await;
        second.read(Purpose::Power).await
    });

    assert!(boot.is_ok() && power.is_ok(), "{boot:?} {power:?}");
    let log = server.request_log();
    assert!(!log.last().unwrap().path.ends_with("/Systems/2"), "{log:?}");
}

/// The driver's limits are in real time, so these BMCs are really this slow.
#[tokio::test]
#[ignore = "takes three minutes"]
async fn no_sequence_of_requests_has_a_tighter_limit_than_its_requests() {
    let start = async |faults: &[RedfishFault], handshake, latency| {
        let (clock, options) =
            (Clock::real(), RedfishOptions { faults: faults.into(), ..Default::default() });
        let machine = Machine::new(clock);
        let server = RedfishServer::start(machine.clone(), options).await.unwrap();
        server.set_handshake_latency(Duration::from_secs(handshake));
        server.set_latency(Duration::from_secs(latency));
        let (connector, credentials) = (Connector::new(clock, None), server.credentials());
        let open =
            move |spec| connector.open(Endpoint { spec, credentials: credentials.clone() }.into()).unwrap();
        (machine, server, open)
    };
    let redirects = async {
        let (_, server, open) = start(&[RedfishFault::RedirectsToSlash], 0, 20).await;
        open(server.add(Machine::new(Clock::real()))).read(Purpose::Power).await.unwrap();
    };
    let shared_session = async {
        let (_, server, open) = start(&[], 8, 10).await;
        let hosts = [(); 2].map(|()| {
            open(BmcSpec { login: Some(LoginMethod::Session), ..server.add(Machine::new(Clock::real())) })
        });
        let (first, second) = tokio::join!(hosts[0].read(Purpose::Power), hosts[1].read(Purpose::Power));
        assert!(first.is_ok() && second.is_ok(), "{first:?} {second:?}");
        hosts[0].close().await;
        until("the logout to act", || server.sessions() == 0).await;
    };
    let installer = async {
        let (machine, server, open) = start(&[RedfishFault::OneAtATime], 0, 27).await;
        open(server.spec()).arm_installer(&crate::approval(InstallMethod::Netboot)).await.unwrap();
        assert_eq!(machine.writes(), [Write::BootTarget(Some("Pxe".into()))]);
    };
    tokio::join!(redirects, shared_session, installer);
}
