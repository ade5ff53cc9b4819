//! An API gateway. Each customer has a rate limit, and a monthly budget for work whose cost is known
//! only afterwards. Any number of gateways can share the database, and any of them can be killed.
//!
//! ```sh
//! cargo run --example gateway --features sqlite,tower
//! curl -i -H 'customer: ann' '127.0.0.1:3000/complete?estimate=30&cost=7'
//! curl -H 'customer: ann' 127.0.0.1:3000/usage
//!
//! GATEWAY_RATE=100/s GATEWAY_BUDGET=5000 COUNTER_DB=postgres://… \
//!     cargo run --example gateway --features postgres,tower -- 127.0.0.1:3001
//! ```

use std::{
    env,
    error::Error,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::{Query, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::get,
};
use counter_store::{
    Calendar, Config, Counters, ErrorKind, Key, Reason,
    limiter::{Check, Limit, Limiter},
    tower::{RateLimitLayer, WhenDown},
};
use tokio::{net::TcpListener, time};

const LONGEST_WORK: Duration = Duration::from_secs(3);
/// Longer than any work, so that only the reservations of a gateway that has died expire.
const RESERVED_FOR: Duration = Duration::from_secs(6);

#[derive(Clone)]
struct Gateway {
    counters: Counters,
    budget: i64,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let requests = Limit::bucket("requests", setting("GATEWAY_RATE", "10/s").parse()?)?;
    let budget = (setting("GATEWAY_BUDGET", "1000").parse())
        .map_err(|_| "GATEWAY_BUDGET must be a whole number")?;
    let counters = Config::from_env_or("sqlite://gateway.db")?.open().await?;

    let rate_limit = RateLimitLayer::new(Limiter::new(&counters), WhenDown::Refuse, move |it| {
        Check::new().of(&requests, customer(&it.headers), 1)
    });
    let app = Router::new()
        .route("/complete", get(complete).layer(rate_limit))
        .route("/usage", get(usage))
        .with_state(Gateway { counters, budget });

    let address = env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

/// A real gateway would look an API key up. An empty id is answered with 400.
fn customer(headers: &HeaderMap) -> &str {
    let name = headers.get("customer").and_then(|it| it.to_str().ok());
    name.unwrap_or_default()
}

fn spent_this_month(customer: &str) -> counter_store::Result<Key> {
    Ok(Key::new("spent", customer)?.in_period(&Calendar::utc().month(SystemTime::now())?))
}

#[derive(serde::Deserialize)]
struct Job {
    /// The most that the customer is willing to pay.
    estimate: i64,
    /// These two tell the pretended model what to use, and for how long to run.
    cost: u32,
    #[serde(default)]
    millis: u64,
}

async fn complete(
    State(Gateway { counters, budget }): State<Gateway>,
    headers: HeaderMap,
    Query(job): Query<Job>,
) -> Result<Response, Failure> {
    let customer = customer(&headers);
    println!("admitted {customer}");
    let spent = spent_this_month(customer)?;
    let reserving = counters.reserve(&spent, job.estimate, budget, RESERVED_FOR);
    let reservation = match reserving.await? {
        Ok(reservation) => reservation,
        Err(refused) if refused.reason() == Some(Reason::HeldElsewhere) => {
            let why = "the rest of the budget is reserved for other requests\n";
            return Ok((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")], why).into_response());
        }
        Err(_) => {
            let why = "the estimate is above what is left of this month's budget\n";
            return Ok((StatusCode::PAYMENT_REQUIRED, why).into_response());
        }
    };
    // This early return drops the reservation, and so does a client that hangs up. That frees its units.
    let Ok(cost) = time::timeout(LONGEST_WORK, run_model(&job)).await else {
        return Ok(StatusCode::GATEWAY_TIMEOUT.into_response());
    };
    let total = reservation.commit(cost).await?.value();
    Ok(format!("cost {cost}, {total} of {budget} spent\n").into_response())
}

/// It stops at the estimate, as a model stops at its most tokens. So no commit passes the budget.
async fn run_model(job: &Job) -> i64 {
    time::sleep(Duration::from_millis(job.millis)).await;
    job.estimate.min(job.cost.into())
}

async fn usage(State(gateway): State<Gateway>, headers: HeaderMap) -> Result<String, Failure> {
    let spent = spent_this_month(customer(&headers))?;
    let reading = gateway.counters.read(&spent).await?;
    let (spent, reserved) = (reading.value(), reading.held());
    Ok(format!("{spent} spent, {reserved} reserved\n"))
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
