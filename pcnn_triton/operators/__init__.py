"""The paper, with a file for each idea: extend to a field, convolve it, restrict it to points, and pool."""
