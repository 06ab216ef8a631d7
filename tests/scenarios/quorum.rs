//! The control plane keeps its majority.
