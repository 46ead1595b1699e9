//! One client's way to a server. It does as little as it can, since it shares the processors with that server.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use ca2ad_api::v1::{AdmitRequest, Binding, OfferRequest, ReleaseRequest, admit_response::Decision};
use ca2ad_tests::{Client, Fault};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

pub enum Address {
    Daemon { socket: PathBuf, agent: &'static str },
    Http(SocketAddr),
}

/// A daemon's client keeps its connection. The reference speaks HTTP/1.0, and so has one for each request.
pub enum Connection {
    Daemon(Box<Client>),
    Http(SocketAddr),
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
            Self::Http(address) => Connection::Http(*address),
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
            Self::Http(address) => {
                let request = format!("GET /.well-known/ca2a/channel?nonce={nonce} HTTP/1.0\r\n\r\n");
                match http(*address, request.as_bytes()).await? {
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
            Self::Http(address) => http(*address, &message).await,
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
