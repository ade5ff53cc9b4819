//! A rate limit as a tower layer, for axum, hyper and other servers of the `http` crate.
//!
//! | the check | the response |
//! |---|---|
//! | is admitted | the inner service's, with `RateLimit-Policy` and `RateLimit` |
//! | is refused | 429 with those headers, and `Retry-After` unless the cost can never fit |
//! | is not [valid](Check::validate), as with an id that is too long | 400 |
//! | fails in the store | as [`WhenDown`] says |

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use counter_core::protocol::{TokioClock, timeout};
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header, request::Parts};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Error, ErrorKind,
    limiter::{Answer, Check, Limiter, Standing},
};

/// The largest integer that a structured header can hold.
const LARGEST_NUMBER: u64 = 999_999_999_999_999;

/// What becomes of a request whose check the store does not answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenDown {
    /// It goes on to the inner service, unlimited.
    Admit,
    /// It is answered with 503.
    Refuse,
}

/// Puts a [`RateLimit`] in front of a service.
#[derive(Clone)]
pub struct RateLimitLayer {
    limiter: Limiter,
    when_down: WhenDown,
    check_for: Arc<dyn Fn(&Parts) -> Check + Send + Sync>,
    deadline: Duration,
    /// So that an outage is logged once, and not for each request.
    is_down: Arc<AtomicBool>,
}

impl RateLimitLayer {
    /// `check_for` chooses each request's limits, ids and costs. An empty check exempts the request.
    pub fn new(
        limiter: Limiter,
        when_down: WhenDown,
        check_for: impl Fn(&Parts) -> Check + Send + Sync + 'static,
    ) -> Self {
        Self {
            limiter,
            when_down,
            check_for: Arc::new(check_for),
            deadline: Duration::MAX,
            is_down: Arc::default(),
        }
    }

    /// Takes the store to be down when a check has waited this long, if that is before the store's own
    /// deadline. Such a check may still be charged.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// `None` while the store is down.
    async fn ask(&self, check: &Check) -> Option<Answer> {
        let (clock, asking) = (TokioClock::default(), self.limiter.check_all(check));
        let too_slow = || Error::new(ErrorKind::OutcomeUnknown, "the layer's deadline has passed");
        let answer = timeout(&clock, self.deadline, asking).await;
        match answer.unwrap_or_else(|| Err(too_slow())) {
            Ok(answer) => {
                // A refusal or an exemption may have been answered without the store.
                let is_from_store = answer.is_admitted() && !answer.standings().is_empty();
                if is_from_store && self.is_down.swap(false, Relaxed) {
                    tracing::info!("rate limits are being checked again");
                }
                Some(answer)
            }
            Err(error) => {
                if !self.is_down.swap(true, Relaxed) {
                    tracing::warn!(%error, requests = ?self.when_down, "rate limits cannot be checked");
                }
                None
            }
        }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RateLimitLayer");
        fields.field("when_down", &self.when_down);
        fields.finish_non_exhaustive()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        let layer = Arc::new(self.clone());
        RateLimit { layer, inner }
    }
}

/// A service behind a rate limit. A request that was admitted has the [`Answer`] among its extensions.
/// The responses that it makes itself have an empty body.
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    layer: Arc<RateLimitLayer>,
    inner: S,
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that was polled is the one that is ready, so the clone stays behind.
        let clone = self.clone();
        let Self { layer, mut inner } = std::mem::replace(self, clone);
        let (mut parts, body) = request.into_parts();
        let check = (layer.check_for)(&parts);
        Box::pin(async move {
            // Apart from the store's errors, or a client could get through by sending a bad id.
            if let Err(error) = check.validate() {
                tracing::debug!(%error, "a request's rate limits cannot be checked");
                return Ok(empty(StatusCode::BAD_REQUEST));
            }
            let Some(answer) = layer.ask(&check).await else {
                return match layer.when_down {
                    WhenDown::Admit => inner.call(Request::from_parts(parts, body)).await,
                    WhenDown::Refuse => Ok(empty(StatusCode::SERVICE_UNAVAILABLE)),
                };
            };
            let mut response = match answer.is_admitted() {
                true => {
                    parts.extensions.insert(answer.clone());
                    inner.call(Request::from_parts(parts, body)).await?
                }
                false => empty(StatusCode::TOO_MANY_REQUESTS),
            };
            add_headers(&answer, response.headers_mut());
            Ok(response)
        })
    }
}

fn empty<Body: Default>(status: StatusCode) -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// Adds the headers that the layer would, for a handler that makes its own check.
///
/// `RateLimit-Policy` and `RateLimit` have an item for each limit, as in revision 11 of the IETF's
/// draft. A refusal also gets `Retry-After`, unless it can never fit. Times are rounded up to seconds.
pub fn add_headers(answer: &Answer, headers: &mut HeaderMap) {
    if let Some(wait) = answer.retry_after().filter(|_| !answer.is_admitted()) {
        headers.insert(header::RETRY_AFTER, seconds(wait).max(1).into());
    }
    let mut list = |name: &'static str, parameters: fn(&Standing) -> String| {
        let item = |it: &Standing| format!("\"{}\";{}", escaped(it.limit().name()), parameters(it));
        let items = Vec::from_iter(answer.standings().iter().map(item)).join(", ");
        if let Some(value) = (HeaderValue::try_from(items).ok()).filter(|it| !it.is_empty()) {
            headers.append(name, value);
        }
    };
    list("ratelimit-policy", policy);
    list("ratelimit", state);
}

fn policy(standing: &Standing) -> String {
    let quota = standing.limit().allowance().min(LARGEST_NUMBER);
    match standing.limit().span() {
        Some(span) => format!("q={quota};w={}", seconds(span)),
        None => format!("q={quota}"),
    }
}

/// A client with too little left waits for `t`, so then that is not the time until the limit is whole.
fn state(standing: &Standing) -> String {
    let wait = standing.retry_after().filter(|it| !it.is_zero());
    let time = seconds(wait.unwrap_or(standing.whole_after()));
    format!("r={};t={time}", standing.remaining().min(LARGEST_NUMBER))
}

fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// A header's string holds only printable ASCII.
fn escaped(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\%".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(escape).collect()
}
