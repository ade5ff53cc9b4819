//! Rate limits.

mod buckets;
mod cleaning;
mod knocking;
mod layer;
mod reference;
mod rig;
mod stacks;
mod tokens;
mod windows;
