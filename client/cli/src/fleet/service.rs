//! What the verbs share that run until they are stopped.

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Failure, Result};

pub struct Stop([Signal; 2]);

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let no_signals = |cause| Failure::new("INTERNAL", format_args!("cannot handle signals: {cause}"));
        Ok(Self([
            signal(SignalKind::terminate()).map_err(no_signals)?,
            signal(SignalKind::interrupt()).map_err(no_signals)?,
        ]))
    }

    pub async fn asked(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// Logs a failure that repeats once, and then its end.
pub struct Trouble {
    doing: String,
    last: Option<String>,
}

impl Trouble {
    pub fn new(doing: impl Into<String>) -> Self {
        Self { doing: doing.into(), last: None }
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) if self.last.take().is_some() => tracing::info!("{} again", self.doing),
            Err(Failure { code, message }) if self.last.as_ref() != Some(message) => {
                tracing::warn!(code, "not {}: {message}", self.doing);
                self.last = Some(message.clone());
            }
            _ => {}
        }
        result.ok()
    }
}
