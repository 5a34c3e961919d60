"""`Grid`."""

import pcnn_triton as pcnn


def test_grid_is_centred_and_row_major():
    offsets = pcnn.Grid().offsets(3)
    assert offsets[[0, 1, 3, 13, 26]].tolist() == [[-2, -2, -2], [-2, -2, 0], [-2, 0, -2], [0, 0, 0], [2, 2, 2]]
    assert pcnn.Grid((1, 2), 3.0).offsets(2).tolist() == [[0, -1.5], [0, 1.5]]
