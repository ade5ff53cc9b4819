//! Makes a client's calls, and records them.

use std::{fs::File, io, sync::atomic::AtomicBool};

use counter_core::{Batch, Counters, Key};

use super::application::Application;
use crate::{
    faults::{clock::SharedClock, workload::Repertoire},
    history::{Process, Recorder, Request, Response},
};

pub struct Worker {
    pub counters: Counters,
    pub application: Option<Application>,
    pub recorder: Recorder<File>,
    pub process: Process,
    pub clock: SharedClock,
    pub repertoire: Repertoire,
    pub is_stopping: AtomicBool,
}

impl Worker {
    /// The start is in the file before the call is made, so a kill leaves it as unknown.
    pub async fn call<T: Into<Response>>(
        &self,
        request: Request,
        call: impl Future<Output = T>,
    ) -> io::Result<Response> {
        let ticket = self
            .recorder
            .begin(self.process, self.clock.now(), &request)?;
        let response = match (call.await.into(), self.repertoire) {
            (Response::Outcome(it), Repertoire::SingleAdds) if it.readings().is_empty() => {
                Response::Done
            }
            (response, _) => response,
        };
        self.recorder.end(ticket, self.clock.now(), &response)?;
        Ok(response)
    }

    pub async fn apply(&self, batch: Batch) -> io::Result<Response> {
        let request = Request::Apply(batch.clone());
        self.call(request, self.counters.apply(batch)).await
    }

    pub async fn read(&self, key: Key) -> io::Result<Response> {
        let keys = vec![key];
        let request = Request::Read(keys.clone());
        self.call(request, self.counters.store().read(&keys)).await
    }
}
