//! The Unix socket, and connections that know their peer's uid.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{UnixListener, UnixStream},
    sync::mpsc,
};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::Connected;

use super::gate::{Gate, Seat};
use crate::rpc::PeerUid;

pub struct Socket {
    listener: UnixListener,
    /// Removed on drop. systemd's socket stays, and holds new clients until our next run.
    own_file: Option<PathBuf>,
}

pub struct Connection {
    stream: UnixStream,
    uid: u32,
    _seat: Seat,
}

impl Socket {
    /// Removes a socket that a dead daemon left, and nothing else.
    pub fn clear_path(path: &Path) -> anyhow::Result<()> {
        let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
        ensure!(found.file_type().is_socket(), "{} exists and is not a socket", path.display());
        match std::os::unix::net::UnixStream::connect(path) {
            Ok(_) => bail!("another process is already serving on {}", path.display()),
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
            Err(cause) => Err(cause),
        }
        .with_context(|| format!("cannot replace the socket {}", path.display()))
    }

    pub fn bind(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let socket = Self { listener: UnixListener::bind(path)?, own_file: Some(path.to_owned()) };
        // Grants decide what a uid gets, not the file's mode.
        fs::set_permissions(path, fs::Permissions::from_mode(0o666))?;
        Ok(socket)
    }

    pub fn adopt(listener: std::os::unix::net::UnixListener) -> io::Result<Self> {
        Ok(Self { listener: UnixListener::from_std(listener)?, own_file: None })
    }

    pub fn accept(self, gate: Gate, stopping: CancellationToken) -> ReceiverStream<io::Result<Connection>> {
        let (accepted, connections) = mpsc::channel(1);
        tokio::spawn(stopping.run_until_cancelled_owned(async move {
            while !accepted.is_closed() {
                match self.next(&gate).await {
                    Ok(connection) => drop(accepted.send(Ok(connection)).await),
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        // Most likely there is no file descriptor left, which will pass.
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        }));
        ReceiverStream::new(connections)
    }

    async fn next(&self, gate: &Gate) -> io::Result<Connection> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            let uid = stream.peer_cred()?.uid();
            match gate.seat(uid) {
                Some(seat) => return Ok(Connection { stream, uid, _seat: seat }),
                None => {
                    crate::metrics::over_limit("", "connections");
                    tracing::debug!(uid, "closed a connection over the uid's limit");
                }
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(Err(cause)) = self.own_file.as_ref().map(fs::remove_file) {
            tracing::warn!(%cause, "cannot remove the socket");
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = PeerUid;

    fn connect_info(&self) -> PeerUid {
        PeerUid(self.uid)
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
