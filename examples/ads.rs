//! An ad server: four processes show a banner at most 1,000 times a day and 2,500 times in all.
//!
//! ```sh
//! cargo run --example ads --features sqlite
//! COUNTER_ESCROW=shown=100 cargo run --example ads --features sqlite,memory
//! ```
//!
//! With escrow, most impressions are decided in memory. The totals are the same.

use std::{
    env,
    error::Error,
    process::Stdio,
    time::{Duration, SystemTime},
};

use counter_store::{Batch, Calendar, Config, Counters, Key, Period, Reason};
use tokio::process::Command;

const PROCESSES: usize = 4;
const DAILY_CAP: i64 = 1_000;
const LIFETIME_CAP: i64 = 2_500;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let counters = Config::from_env_or("sqlite://ads.db")?.open().await?;
    match &Vec::from_iter(env::args().skip(1))[..] {
        [banner, day] => {
            let (banner, day) = (Key::new("shown", banner)?, Period::new(day)?);
            println!("{}", serve(&counters, &banner, &day).await?);
        }
        _ => run_campaign(&counters).await?,
    }
    Ok(counters.close().await?)
}

/// Shows the banner until one of its caps is spent, and tells how often.
async fn serve(counters: &Counters, banner: &Key, day: &Period) -> counter_store::Result<i64> {
    let today = Batch::new().add_capped(&banner.in_period(day), 1, DAILY_CAP);
    let (impression, mut shown) = (today.add_capped(banner, 1, LIFETIME_CAP), 0);
    loop {
        match counters.apply(impression.clone()).await?.reason() {
            None => shown += 1,
            // Other processes hold the rest, and may give some back. Show another banner meanwhile.
            Some(Reason::HeldElsewhere) => tokio::time::sleep(Duration::from_millis(20)).await,
            Some(_) => return Ok(shown),
        }
    }
}

/// Plays three days of a new banner.
async fn run_campaign(counters: &Counters) -> Result<(), Box<dyn Error>> {
    let now = SystemTime::now();
    let banner = now.duration_since(SystemTime::UNIX_EPOCH)?.as_micros();
    for day in Calendar::utc().last_days(3, now)? {
        let mut server = Command::new(env::current_exe()?);
        server.arg(banner.to_string()).arg(day.as_str());
        server.stdout(Stdio::piped()).kill_on_drop(true);
        let servers: Result<Vec<_>, _> = (0..PROCESSES).map(|_| server.spawn()).collect();
        let mut shown = 0;
        for server in servers? {
            let output = server.wait_with_output().await?;
            shown += String::from_utf8(output.stdout)?.trim().parse::<i64>()?;
        }
        println!("{day}: shown {shown} times");
    }
    println!(
        "stored: {}",
        counters.get(&Key::new("shown", banner)?).await?
    );
    Ok(())
}
