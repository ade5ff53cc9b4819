//! Other tools' files.
