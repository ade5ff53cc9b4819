//! A blog that counts views: in all, today, and one a day for each visitor. Its front page shows
//! a chart of the month, the top pages and the number of visitors.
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
    response::{Html, IntoResponse, Response},
    routing::get,
};
use counter_store::{Batch, Calendar, Config, Counters, ErrorKind, Key, Period, Selection, Span};
use maud::{DOCTYPE, html};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let counters = Config::from_env_or("sqlite://blog.db")?.open().await?;
    let address = std::env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:3000")).await?;
    let shutdown = shutdown_signal()?;
    println!("listening on {}", listener.local_addr()?);

    let routes = Router::new()
        .route("/", get(month))
        .route("/posts/{post}", get(view));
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
        .join(&today, &visitor)
        .add(&total, 1)
        .add(&this_week, 1);
    let outcome = counters.apply(view).await?;
    let hits = counters.add(&hits, 1).await?;
    let day = calendar.day(now)?;
    drop(
        counters
            .join(&Key::new("site", "visitors")?.in_period(&day), &visitor)
            .await?,
    );
    counters
        .record_across(&Key::new("site", "hits")?, &[day], 1)
        .await?;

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

const STYLE: &str = "body { font: 16px system-ui; max-width: 44em; margin: 2em auto; padding: 0 1em } \
    .chart { display: flex; gap: 3px; height: 12em; font-size: 11px; text-align: center } \
    .day { flex: 1; min-width: 0; display: flex; flex-direction: column; justify-content: end } \
    .bar { background: #3572a5 } td { padding: 0.2em 2em 0.2em 0 } td + td { text-align: right }";

async fn month(State(counters): State<Counters>) -> Result<Html<String>, Failure> {
    let calendar = Calendar::utc();
    let (month, today) = (calendar.month(SystemTime::now())?, calendar.today()?);
    let days = calendar.range(&Period::new(&format!("{month}-01"))?, &today)?;
    let hits = counters.series(&Key::new("site", "hits")?, &days).await?;
    // Somebody who came on several days is one visitor.
    let visitors = counters
        .distinct(&Key::new("site", "visitors")?, &days)
        .await?;
    let posts = counters.top_over(&Span::new("views", &days), 10).await?;

    let highest = hits.iter().copied().max().unwrap_or(0).max(1);
    let page = html! {
        (DOCTYPE) meta charset="utf-8"; title { "The blog in " (month) } style { (STYLE) }
        h1 { "The blog in " (month) }
        p { (hits.iter().sum::<i64>()) " hits from " (visitors) " visitors" }
        h2 { "Hits on each day" }
        .chart { @for (day, hits) in (1..).zip(&hits) {
            .day title={ (hits) " hits" } { .bar style={ "height: " ((90 * hits + highest - 1) / highest) "%" } {} (day) }
        } }
        h2 { "Top pages" }
        table { @for post in &posts { tr { td { (post.id()) } td { (post.value()) " views" } } } }
    };
    Ok(Html(page.into_string()))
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
