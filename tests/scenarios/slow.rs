//! BMCs as slow as real ones.
