//! A rate limit as a tower layer.
