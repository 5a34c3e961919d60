"""The surface behind a noisy scan, fitted on the CPU at a scale that each point chooses. `fit.fit_surface` shows the
steps. Importing any of it imports Numba.
"""
