//! One client's way to a server. It does as little as it can, since it shares the processors with that server.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use ca2ad_api::v1::{AdmitRequest, Binding, OfferRequest, ReleaseRequest, admit_response::Decision};
use ca2ad_tests::{Client, Fault};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

pub enum Address {
    Daemon { socket: PathBuf, agent: &'static str },
    Http(Http),
}

#[derive(Clone, Copy)]
pub struct Http {
    pub address: SocketAddr,
    /// Its listen queue overflows, so the kernel resets or forgets some connections, and their clients try again.
    pub overflows: bool,
}

/// A daemon's client keeps its connection. The reference speaks HTTP/1.0, and so has one for each request.
pub enum Connection {
    Daemon(Box<Client>),
    Http(Http),
}

/// What came of a task.
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
    /// Only the daemon hands this to the client.
    pub payload: Option<Vec<u8>>,
}

impl Address {
    pub fn connect(&self) -> Connection {
        match self {
            Self::Daemon { socket, agent } => Connection::Daemon(Client::new(socket).named(agent).into()),
            Self::Http(server) => Connection::Http(*server),
        }
    }
}

impl Connection {
    pub async fn offer(&self, nonce: &str) -> Result<Vec<u8>> {
        match self {
            Self::Daemon(client) => {
                let request = OfferRequest { nonce: nonce.to_owned(), ..Default::default() };
                Ok(client.offer(request).await.map_err(failed)?.offer)
            }
            Self::Http(server) => {
                let request = format!("GET /.well-known/ca2a/channel?nonce={nonce} HTTP/1.0\r\n\r\n");
                match server.send(request.as_bytes()).await? {
                    Answer { status: 200, body, .. } => Ok(body),
                    Answer { status, body, .. } => bail!("a handshake got {status}: {}", body.escape_ascii()),
                }
            }
        }
    }

    /// A message as [`Self::task`] takes it.
    pub fn frame(&self, message: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Daemon(_) => message,
            Self::Http(_) => {
                let head = format!("POST /ca2a/task HTTP/1.0\r\nContent-Length: {}\r\n\r\n", message.len());
                [head.as_bytes(), &message].concat()
            }
        }
    }

    pub async fn task(&self, message: Vec<u8>) -> Result<Answer> {
        match self {
            Self::Daemon(client) => {
                let request = AdmitRequest { binding: Binding::Reference.into(), message, ..Default::default() };
                let admitted = match client.admit(request).await.map_err(failed)?.decision {
                    Some(Decision::Admitted(admitted)) => admitted,
                    Some(Decision::Refused(refused)) => bail!("refused with {}: {}", refused.code, refused.message),
                    other => bail!("not admitted: {other:?}"),
                };
                let verdict = admitted.verdict.context("the admission has no verdict")?;
                Ok(Answer { status: verdict.http_status.try_into()?, body: verdict.body, payload: admitted.payload })
            }
            Self::Http(server) => server.send(&message).await,
        }
    }

    /// Frees the handles of every admission so far. The gateway frees its own.
    pub async fn release_all(&self) -> Result<()> {
        if let Self::Daemon(client) = self {
            client.release(ReleaseRequest { all: true, ..Default::default() }).await.map_err(failed)?;
        }
        Ok(())
    }
}

impl Http {
    async fn send(&self, request: &[u8]) -> Result<Answer> {
        // Allows TCP's first retry, after a second. Its later ones would add minutes.
        const PATIENCE: Duration = Duration::from_millis(1500);
        const RETRIES: usize = 20;
        for _ in 0..if self.overflows { RETRIES } else { 0 } {
            if let Ok(Ok(answer)) = timeout(PATIENCE, http(self.address, request)).await {
                return Ok(answer);
            }
        }
        http(self.address, request).await
    }
}

/// A response ends with its connection.
async fn http(address: SocketAddr, request: &[u8]) -> Result<Answer> {
    const ONE_SEGMENT: usize = 16 << 10;
    let mut stream = TcpStream::connect(address).await?;
    if request.len() > ONE_SEGMENT {
        stream.set_nodelay(true)?;
    }
    stream.write_all(request).await?;
    let mut response = String::with_capacity(2048);
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response was cut short")?;
    let status = head.split(' ').nth(1).context("the response has no status")?.parse()?;
    Ok(Answer { status, body: body.into(), payload: None })
}

pub fn failed(fault: Fault) -> anyhow::Error {
    anyhow!("{} ({:?}): {}", fault.code, fault.grpc, fault.message)
}
