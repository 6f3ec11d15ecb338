"""The linear algebra that the stages share: Gaussians, mixtures, whitening and the covariance graph."""
