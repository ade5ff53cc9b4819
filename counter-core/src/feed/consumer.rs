use std::time::Duration;

use crate::{
    Error, ErrorKind, Result,
    limits::{CONSUMER_BYTES, NAME_BYTES, check_text},
};

/// Somebody who follows the counters of one name, such as a billing job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Consumer {
    name: String,
    id: String,
}

impl Consumer {
    /// The consumer called `id` of the counters called `name`.
    ///
    /// # Errors
    /// If either is empty, too [long](crate::limits) or contains NUL.
    pub fn new(name: &str, id: &str) -> Result<Self> {
        check_text("name", name, NAME_BYTES)?;
        check_text("consumer", id, CONSUMER_BYTES)?;
        Ok(Self {
            name: name.to_owned(),
            id: id.to_owned(),
        })
    }

    /// The name of the counters that it follows.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it is called.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn lost(&self) -> Error {
        let Self { name, id } = self;
        let message = format!(
            "the consumer {id:?} of {name:?} has been deleted, or taken over by another process"
        );
        Error::new(ErrorKind::Fenced, message)
    }
}

/// A line of a store's list of consumers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerStatus {
    consumer: Consumer,
    is_open: bool,
    idle: Duration,
}

impl ConsumerStatus {
    /// For a backend's list.
    pub fn new(consumer: Consumer, is_open: bool, idle: Duration) -> Self {
        Self {
            consumer,
            is_open,
            idle,
        }
    }

    /// Which one.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Whether some process has its feed open.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// How long ago a process last had it open.
    pub fn idle(&self) -> Duration {
        self.idle
    }
}
