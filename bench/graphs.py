"""Replay a GPU's work without the host's, as a training loop with fixed sizes can."""

import torch


def captured(function, example):
    """`function`, for inputs of the example's shape, as a CUDA graph."""
    given, graph, side = example.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function(given)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = function(given)

    def replay(case):
        given.copy_(case)
        graph.replay()
        return result

    return replay
