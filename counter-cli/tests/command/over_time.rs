//! Ranges, old periods and changes.
