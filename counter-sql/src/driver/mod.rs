//! The caller's own database driver.
