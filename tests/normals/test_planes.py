"""Plane fits."""

import torch

from pcnn_triton.normals import planes


def test_plane_fits_match_an_eigensolver():
    offsets = torch.randn(200, 30, 3) * torch.tensor([1, 0.6, 0.1]) @ torch.linalg.qr(torch.randn(200, 3, 3)).Q
    covariance = offsets.mT @ offsets
    normals = planes.fit_plane(covariance.permute(1, 2, 0))[0].T
    assert (normals * torch.linalg.eigh(covariance).eigenvectors[..., 0]).sum(1).abs().min() > 0.9999
