"""Custom ops and their autograd, written once for the sparse backends."""
