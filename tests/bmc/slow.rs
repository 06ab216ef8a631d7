//! Slow BMCs: that the mocks are as slow as they are told to be, and that the drivers bear it.

use std::time::Duration;

use powerhand::{
    bmc::{Bmc, Connector, Way},
    clock::Clock,
    mock::{Machine, MockBmc, Protocol, RedfishFault, Write, fleet::eventually},
    model::{Command, Power, Purpose},
};

fn open(mock: &MockBmc, clock: Clock) -> Bmc {
    let way = Way { spec: mock.spec(), credentials: mock.credentials() };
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
