//! What can be measured: a server, a kind of call and a number of clients.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

/// The load that the rate and p99 targets are for.
pub const BUSY: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Row {
    pub server: Server,
    pub case: Case,
    pub clients: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    /// The reference's HTTP server, with a listen queue that holds every client
    Reference,
    /// The same with the queue of five that it ships with
    ShippedReference,
    /// ca2ad, over gRPC
    Daemon,
    /// ca2a-gateway and ca2ad, given the reference's HTTP requests
    Gateway,
}

/// Each differs from the usual call only in what it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    /// A repeated chain of three credentials, 1 KiB, an allow list and one-way attestation
    Usual,
    NewChain,
    OneCredential,
    EightCredentials,
    EightNewCredentials,
    /// A message of 1 MiB, which is the most that the reference reads
    Large,
    Cedar,
    Mutual,
    /// An HPKE box, the caller's TRACE record and a receipt
    Extension,
}

impl Row {
    /// A whole run's rows. Those that are compared are neighbours.
    pub fn all(clients: &[usize]) -> Vec<Self> {
        let mut rows = Vec::new();
        for &clients in clients {
            for &case in Case::value_variants() {
                rows.extend(Server::value_variants().iter().map(|&server| Self { server, case, clients }));
            }
        }
        rows.retain(|row| match row.server {
            Server::Reference => *row == row.baseline(),
            Server::ShippedReference => row.case == Case::Usual && row.clients > 1,
            Server::Daemon => true,
            Server::Gateway => row.case == Case::Usual,
        });
        rows
    }

    /// The reference's row to compare with. It remembers no chain, so to it a new one is like any other.
    pub fn baseline(self) -> Self {
        let case = match self.case {
            Case::NewChain | Case::Extension => Case::Usual,
            Case::EightNewCredentials => Case::EightCredentials,
            case => case,
        };
        Self { server: Server::Reference, case, ..self }
    }

    /// The rows that a target rests on get the most calls.
    pub fn share_of(self, calls: usize) -> usize {
        let by_case = match self.case {
            Case::Usual | Case::NewChain => 1,
            Case::Large => 16,
            _ => 4,
        };
        calls / by_case / if self.clients == 1 { 2 } else { 1 }
    }

    pub fn entries_per_call(self) -> u64 {
        if self.server.is_ours() { 1 + u64::from(self.case.has_new_chain()) } else { 0 }
    }
}

impl Server {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Daemon | Self::Gateway)
    }
}

impl Case {
    pub fn credentials(self) -> usize {
        match self {
            Self::OneCredential => 1,
            Self::EightCredentials | Self::EightNewCredentials => 8,
            _ => 3,
        }
    }

    /// The daemon has never seen it, and so must verify and store it.
    pub fn has_new_chain(self) -> bool {
        matches!(self, Self::NewChain | Self::EightNewCredentials)
    }

    /// 765 KiB in base64 leave 4 KiB of a 1 MiB message for the rest.
    pub fn payload_kib(self) -> usize {
        if self == Self::Large { 765 } else { 1 }
    }

    /// The name of the callee whose config it needs.
    pub fn callee(self) -> &'static str {
        match self {
            Self::Cedar => "cedar",
            Self::Mutual => "mutual",
            _ => "usual",
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}, clients: {}", self.server, self.case, self.clients)
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reference => "Reference",
            Self::ShippedReference => "Reference, queue of 5",
            Self::Daemon => "Daemon",
            Self::Gateway => "Gateway and daemon",
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Usual => "Usual",
            Self::NewChain => "New chain",
            Self::OneCredential => "1 credential",
            Self::EightCredentials => "8 credentials",
            Self::EightNewCredentials => "8 credentials, new",
            Self::Large => "1 MiB",
            Self::Cedar => "Cedar",
            Self::Mutual => "Mutual attestation",
            Self::Extension => "Extension",
        })
    }
}
