//! Work that many calls want done, such as connecting. They share one attempt, which runs to its end
//! even if they give up: otherwise nobody might ever learn that it fails.

use std::{sync::Arc, time::Duration};

use counter_core::commit::Step;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce, time::Instant};

/// A failure answers all calls for this long, so that an outage starts no flood.
pub(super) const REST: Duration = Duration::from_millis(100);

/// Its result, with the time at which it ended.
type Attempt<T> = Arc<SetOnce<(Instant, Step<T>)>>;

pub(super) struct Errand<T> {
    /// That of the opening, whichever runtime a call comes from.
    runtime: Handle,
    latest: Mutex<Option<Attempt<T>>>,
}

impl<T: Clone + Send + Sync + 'static> Errand<T> {
    pub(super) fn new(runtime: Handle) -> Self {
        let latest = Mutex::default();
        Self { runtime, latest }
    }

    /// What the latest attempt has made, if that has ended well.
    pub(super) fn made(&self) -> Option<T> {
        self.latest.lock().as_ref()?.get()?.1.clone().ok()
    }

    /// Starts an attempt, unless one is running or has just failed, or its result is good at its age.
    pub(super) fn start<F: Future<Output = Step<T>> + Send + 'static>(
        &self,
        is_good: impl Fn(&T, Duration) -> bool,
        attempt: impl FnOnce() -> F,
    ) -> impl Future<Output = Step<T>> + Send + 'static {
        let stands = |it: &&Attempt<T>| match it.get() {
            None => true,
            Some((ended, Ok(made))) => is_good(made, ended.elapsed()),
            Some((ended, Err(_))) => ended.elapsed() < REST,
        };
        let mut latest = self.latest.lock();
        let shared = latest.as_ref().filter(stands).cloned().unwrap_or_else(|| {
            let (result, attempt) = (latest.insert(Attempt::default()).clone(), attempt());
            let shared = result.clone();
            self.runtime.spawn(async move {
                let made = attempt.await;
                let _ = result.set((Instant::now(), made));
            });
            shared
        });
        async move { shared.wait().await.1.clone() }
    }
}
