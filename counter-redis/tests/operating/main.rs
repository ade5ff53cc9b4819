//! What an operator does with Redis as the store.

mod changes;
mod doctor;
mod dumps;
mod offsets;
mod restores;
mod status;
mod support;
