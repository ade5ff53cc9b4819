//! Recounts of members and of pending adds.
