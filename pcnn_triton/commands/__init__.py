"""The body of each `pcnn` command, as the `run` function of a module with its name. `pcnn_triton_cli` parses."""
