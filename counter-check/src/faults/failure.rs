//! Why a run could not be made.

pub type Failure = Box<dyn std::error::Error + Send + Sync>;
