//! A process that can crash: a runtime of its own, which is dropped with all its tasks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use counter_core::{Counters, Result};
use tokio::{
    runtime::{Builder, Runtime},
    task::spawn_blocking,
    time::sleep,
};

use crate::suite::{
    Process, Subject,
    link::Wire,
    verdict::{Verdict, answered},
};

/// A real crash frees a file lock at once; a thread that holds one here needs a moment.
const REOPEN_TIME: Duration = Duration::from_secs(5);

pub(super) struct Running {
    pub counters: Counters,
    pub wire: Arc<Wire>,
    runtime: Tasks,
}

/// A runtime that can be dropped inside another.
struct Tasks(Option<Runtime>);

impl Tasks {
    /// `None` if the process dies first.
    async fn run<T: Send + 'static>(
        &self,
        wire: &Wire,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let task = self.0.as_ref()?.spawn(call);
        tokio::select! {
            biased;
            ended = task => match ended {
                Ok(answer) => Some(answer),
                Err(error) => std::panic::resume_unwind(error.into_panic()),
            },
            () = wire.died() => None,
        }
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Running {
    pub async fn start(subject: &Subject, number: usize) -> Verdict<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build();
        let runtime = Tasks(Some(runtime.expect("a runtime starts")));
        let start = Instant::now();
        loop {
            let (process, open) = (Process::new(number), subject.open.clone());
            let wire = process.wire.clone();
            let opened = runtime.run(&wire, async move { open(process).await }).await;
            match opened.expect("no fault is armed yet") {
                Err(_) if start.elapsed() < REOPEN_TIME => sleep(Duration::from_millis(10)).await,
                opened => {
                    return Ok(Self {
                        counters: answered(opened)?,
                        wire,
                        runtime,
                    });
                }
            }
        }
    }

    /// `None` if the process dies before the call returns.
    pub async fn call<T, F>(&self, call: impl FnOnce(Counters) -> F) -> Option<Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let call = call(self.counters.clone());
        self.runtime.run(&self.wire, call).await
    }

    pub async fn crash(mut self) {
        self.wire.cut().await;
        let (runtime, counters) = (self.runtime.0.take(), self.counters);
        let end = move || {
            let handle = runtime.as_ref().map(|runtime| runtime.handle().clone());
            drop(runtime);
            // The tasks go first, so that no destructor can have one tidy up; and what a
            // destructor spawns goes to the dead runtime.
            let _inside = handle.as_ref().map(|handle| handle.enter());
            drop(counters);
        };
        spawn_blocking(end)
            .await
            .expect("dropping a store does not panic");
    }
}
