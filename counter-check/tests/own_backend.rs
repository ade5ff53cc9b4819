//! The example of an outside backend passes the shared suite.

#[expect(dead_code, reason = "the example's `main`")]
#[path = "../examples/own_backend.rs"]
mod example;
