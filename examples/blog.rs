//! A blog that counts views: in all, today, and one a day for each visitor.
//!
//! ```sh
//! cargo run --example blog --features sqlite
//! curl 127.0.0.1:3000/posts/hello?visitor=ann 127.0.0.1:3000/top
//!
//! COUNTER_JOURNAL=journal cargo run --example blog --features sqlite,memory
//! COUNTER_DB=postgres://… COUNTER_CACHE=redis://… cargo run --example blog --features postgres,redis
//! ```

use std::{error::Error, net::SocketAddr, time::SystemTime};

use axum::{
    Router,
    extract::{ConnectInfo, Path, Query, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use counter_store::{Batch, Calendar, Config, Counters, ErrorKind, Key, Selection};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let counters = Config::from_env_or("sqlite://blog.db")?.open().await?;
    let address = std::env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:3000")).await?;
    let shutdown = shutdown_signal()?;
    println!("listening on {}", listener.local_addr()?);

    let routes = Router::new().route("/posts/{post}", get(view));
    let app = routes.route("/top", get(top)).with_state(counters.clone());
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener, app)
        .with_graceful_shutdown(shutdown)
        .await?;
    // After the last request, so that write-behind flushes all of them.
    Ok(counters.close().await?)
}

#[derive(serde::Deserialize)]
struct Who {
    /// A real blog would take this from its session cookie.
    visitor: Option<String>,
}

async fn view(
    State(counters): State<Counters>,
    Path(post): Path<String>,
    Query(who): Query<Who>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
) -> Result<String, Failure> {
    let (calendar, now) = (Calendar::utc(), SystemTime::now());
    let (hits, total) = (Key::new("hits", &post)?, Key::new("views", &post)?);
    let today = total.in_period(&calendar.day(now)?);
    let this_week = total.in_period(&calendar.week(now)?);

    // A second join on one day refuses the whole batch, so the adds happen once too.
    let visitor = who.visitor.unwrap_or_else(|| peer.ip().to_string());
    let view = Batch::new()
        .join(&today, visitor)
        .add(&total, 1)
        .add(&this_week, 1);
    let outcome = counters.apply(view).await?;
    let hits = counters.add(&hits, 1).await?;

    let value = |key| outcome.reading(key).map_or(0, |reading| reading.value());
    Ok(format!(
        "{} views, {} today, {hits} hits\n",
        value(&total),
        value(&today)
    ))
}

async fn top(State(counters): State<Counters>) -> Result<String, Failure> {
    let week = Calendar::utc().week(SystemTime::now())?;
    let posts = counters
        .top(&Selection::new("views").in_period(&week), 10)
        .await?;
    let line = |post: &counter_store::Entry| format!("{}\t{}\n", post.id(), post.value());
    Ok(posts.iter().map(line).collect())
}

struct Failure(counter_store::Error);

impl From<counter_store::Error> for Failure {
    fn from(error: counter_store::Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if self.0.kind() == ErrorKind::Invalid {
            return (StatusCode::BAD_REQUEST, self.0.to_string()).into_response();
        }
        eprintln!("{}", self.0);
        StatusCode::SERVICE_UNAVAILABLE.into_response()
    }
}

#[cfg(unix)]
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(not(unix))]
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
