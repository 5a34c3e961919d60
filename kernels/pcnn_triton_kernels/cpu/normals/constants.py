"""The sizes and gains that the shipped weights were trained with. Changing one needs new weights."""

NEIGHBOURS = 16
INNER_NEIGHBOURS = 6
LINKS = 8  # the nearest neighbours, for which the network says whether they share a point's side

PATCH_SCALARS, PATCH_VECTORS = 14, 4
CELL_SCALARS, CELL_VECTORS = PATCH_SCALARS + 9, PATCH_VECTORS + 2

SIGMA = 0.7  # in cells
TOLERANCE = 1e-2
FAINT_MASS = 0.02  # below which a Gaussian mean fades
DERIVATIVE_GAIN = 2.0

SCALAR_CHANNELS, VECTOR_CHANNELS = 48, 16
BLOCK_HIDDEN = 96
VECTOR_LENGTH = 1.5  # that vectors are scaled towards
SHORT_VECTOR = 0.5  # the squared length below which they stay short

READ_CHANNELS = 8
GUESSES = 4
PLANES = 3  # that a point blends: the level's, its inner neighbours' and all its neighbours'
READOUT_INPUTS = 2 * READ_CHANNELS + PATCH_SCALARS + 1 + PLANES + 3 * GUESSES
READOUT_HIDDEN = 64
SHARES = PLANES + 2 * GUESSES + PATCH_VECTORS

STATE = 32
PAIR_INPUTS, PAIR_HIDDEN = 9, 24
VOTES, DECISIONS = 4, 5
SURE = 3.0  # log-odds
SLOPE_GAIN = 3.0
LINK_GAIN = 4.0
LEAST_ROUGHNESS = 0.01  # of heights and of tilts
LEAST_RIDGE, MOST_RIDGE = 1e-4, 0.05
LONGEST_STEP = 1.5  # of the fit's own

SQUARINGS = 5  # that find a matrix's main axis
