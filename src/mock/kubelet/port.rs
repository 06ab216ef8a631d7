//! A kubelet's port, which truly accepts, refuses or ignores a connection, with no privileges.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr},
};

use socket2::{Domain, Socket, Type};

/// What becomes of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Accept,
    /// Only Linux lets a socket stop listening and keep its port.
    Refuse,
    /// The kernel drops the first packet, because the listener's queue is full.
    Silence,
}

#[derive(Debug)]
pub(super) struct Port {
    listener: Socket,
    address: SocketAddr,
    answer: Answer,
    /// Our own connections, which fill the queue.
    fillers: Vec<Socket>,
}

impl Port {
    /// A free port on loopback, which refuses until it is told otherwise.
    pub(super) fn open() -> io::Result<Self> {
        // A port that the kernel chose is taken back when its socket stops listening, so find a
        // free one and then ask for it by number.
        loop {
            let address = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            let listener = socket()?;
            listener.set_reuse_address(true)?;
            match listener.bind(&address.into()) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => {
                    return bound.map(|()| Self {
                        listener,
                        address,
                        answer: Answer::Refuse,
                        fillers: vec![],
                    });
                }
            }
        }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Takes effect before it returns. While the port accepts, call it now and then to empty the queue.
    pub(super) fn set(&mut self, answer: Answer) -> io::Result<()> {
        match answer {
            Answer::Accept => {
                self.listener.listen(1024)?;
                self.fillers.clear();
                while self.listener.accept().is_ok() {}
            }
            _ if answer == self.answer => {}
            Answer::Refuse => {
                self.fillers.clear();
                self.listener.shutdown(Shutdown::Read)?;
            }
            Answer::Silence => {
                // A queue of one holds two on Linux.
                self.listener.listen(1)?;
                for _ in 0..2 {
                    let filler = socket()?;
                    // This reports "in progress", though on loopback the handshake is over.
                    filler.connect(&self.address.into()).ok();
                    self.fillers.push(filler);
                }
            }
        }
        self.answer = answer;
        Ok(())
    }
}

fn socket() -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{net::TcpStream, time::Duration};

    use super::{Answer::*, *};

    #[test]
    fn a_port_goes_from_any_answer_to_any_other() {
        let mut port = Port::open().unwrap();
        for answer in [Refuse, Accept, Silence, Refuse, Silence, Accept, Refuse] {
            port.set(answer).unwrap();
            let patience = Duration::from_millis(if answer == Silence { 100 } else { 5000 });
            for _ in 0..3 {
                let found = match TcpStream::connect_timeout(&port.address(), patience)
                    .map_err(|error| error.kind())
                {
                    Ok(_) => Accept,
                    Err(io::ErrorKind::ConnectionRefused) => Refuse,
                    Err(io::ErrorKind::TimedOut) => Silence,
                    Err(other) => panic!("{other}"),
                };
                assert_eq!(found, answer);
            }
        }
    }
}
