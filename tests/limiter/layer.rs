//! The tower layer, in front of an axum router.

use axum::{Extension, Router, body::Body, routing::get};
use counter_store::{
    Calendar, ErrorKind, FailingStore,
    limiter::{Answer, Check, Limit, Limiter, Window},
    tower::{RateLimitLayer, WhenDown},
};
use http::Request;
use tower_service::Service;

use crate::rig::*;

/// The query is the id, the header `cost` is the cost, and a request with no query is exempt.
fn layer(limiter: Limiter, when_down: WhenDown, limits: Vec<Limit>) -> RateLimitLayer {
    RateLimitLayer::new(limiter, when_down, move |request| {
        let cost = request.headers["cost"].to_str().unwrap().parse().unwrap();
        let Some(id) = request.uri.query() else {
            return Check::new();
        };
        (limits.iter()).fold(Check::new(), |check, limit| check.of(limit, id, cost))
    })
}

/// The status, the headers of the layer and the body, joined by ` | `.
async fn send(layer: &RateLimitLayer, path: &str, cost: u64) -> String {
    let handler = async |answer: Option<Extension<Answer>>| match answer {
        Some(answer) => format!("served with {}", answer.remaining().min(99)),
        None => "served unchecked".to_owned(),
    };
    let mut app = Router::new().route("/", get(handler)).layer(layer.clone());
    let request = Request::get(path).header("cost", cost).body(Body::empty());
    let (head, body) = app.call(request.unwrap()).await.unwrap().into_parts();
    let mut parts = vec![head.status.as_str().to_owned()];
    for name in ["retry-after", "ratelimit-policy", "ratelimit"] {
        let values = head.headers.get_all(name).into_iter();
        parts.extend(values.map(|it| format!("{name}: {}", it.to_str().unwrap())));
    }
    let body = axum::body::to_bytes(body, 100).await.unwrap();
    parts.extend((!body.is_empty()).then(|| String::from_utf8(body.into()).unwrap()));
    parts.join(" | ")
}

#[tokio::test]
async fn it_tells_the_client_what_remains_and_when_to_come_back() {
    let rig = Rig::new();
    let layer = layer(rig.limiter.clone(), WhenDown::Refuse, vec![bucket("4/10s")]);
    let policy = r#"ratelimit-policy: "requests";q=4;w=10"#;
    for (path, cost, start, end) in [
        ("/?ann", 2, "200", "r=2;t=5 | served with 2"),
        ("/?ann", 1, "200", "r=1;t=8 | served with 1"),
        ("/?ann", 1, "200", "r=0;t=3 | served with 0"),
        ("/?ann", 1, "429 | retry-after: 3", "r=0;t=3"),
        ("/?bo", 5, "429", "r=4;t=0"),
        ("/?bo", 1, "200", "r=3;t=3 | served with 3"),
    ] {
        let expected = format!(r#"{start} | {policy} | ratelimit: "requests";{end}"#);
        assert_eq!(send(&layer, path, cost).await, expected);
    }
    assert_eq!(send(&layer, "/", 9).await, "200 | served with 99");
    rig.clock.advance(3 * SECOND);
    assert!(send(&layer, "/?ann", 1).await.starts_with("200"));
}

#[tokio::test]
async fn each_limit_has_an_item_that_is_a_valid_header_whatever_its_name_and_size() {
    let rig = Rig::new();
    let monthly = Limit::window("\"é\"\n", 1 << 60, Window::Month, &Calendar::utc()).unwrap();
    let layer = layer(
        rig.limiter,
        WhenDown::Refuse,
        vec![bucket("10/100ms"), monthly],
    );
    assert_eq!(
        send(&layer, "/?ann", 1).await,
        "200 | ratelimit-policy: \"requests\";q=10;w=1, \"%22%C3%A9%22%0A\";q=999999999999999 | \
         ratelimit: \"requests\";r=9;t=1, \"%22%C3%A9%22%0A\";r=999999999999999;t=561600 | \
         served with 9"
    );
}

#[tokio::test(start_paused = true)]
async fn its_user_chooses_what_happens_while_the_store_is_down_or_slow() {
    for (when_down, expected) in [
        (WhenDown::Admit, "200 | served unchecked"),
        (WhenDown::Refuse, "503"),
    ] {
        let rig = Rig::new();
        let failing = FailingStore::new(rig.counters.clone());
        let limiter = rig.clock.limiter(&failing.counters());
        let layer = layer(limiter, when_down, vec![bucket("1/1h")]).deadline(SECOND);
        for kind in [ErrorKind::NotApplied, ErrorKind::OutcomeUnknown] {
            failing.fail_next(kind);
            assert_eq!(send(&layer, "/?ann", 1).await, expected);
        }
        rig.store.before_next_batch(std::future::pending());
        assert_eq!(send(&layer, "/?ann", 1).await, expected);

        assert!(send(&layer, "/?ann", 1).await.ends_with("served with 0"));
        assert!(send(&layer, "/?ann", 1).await.starts_with("429"));
    }
}

#[tokio::test]
async fn a_bad_id_is_no_way_around_the_limit() {
    let layer = layer(Rig::new().limiter, WhenDown::Admit, vec![bucket("1/1h")]);
    for id in [String::new(), "a".repeat(2_000)] {
        assert_eq!(send(&layer, &format!("/?{id}"), 1).await, "400");
    }
}
