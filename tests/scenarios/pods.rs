//! What a drain and an evacuation do to pods on real kubelets.
