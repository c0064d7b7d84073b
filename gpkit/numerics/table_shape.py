"""The sizes of the table kernel, apart from it so that they can be read without loading numba."""

GROUP_MARKERS = 5
TABLE_ROWS = 3**GROUP_MARKERS
GROUPS = 12  # The products of this many groups, at most 12 x 5 x 4 = 240, add up within a byte.
ROW_BYTES = 128
BLOCK_MARKERS = GROUPS * GROUP_MARKERS
CHUNK_MARKERS = 273 * BLOCK_MARKERS  # A chunk's products, at most 65,520, add up within 16 bits.
MISSING_ROW_BYTES = 256
MISSING_TILE_MARKERS = 1536  # The rows of this many markers stay in the second cache.
CROWDED = 0.1  # Above this share of missing calls, a tile that stays in the first cache pays.
CROWDED_TILE_MARKERS = 128

# These sizes are for the products with vectors. A quad is four markers, whose calls make one byte.
QUADS = 16  # This many quads are handled at a time.
QUAD_ROWS = 256 + 5  # the spare rows keep the tables from competing for the same cache sets
VECTOR_BYTES = 64
TILE_ANIMALS = 8192  # The vectors of this many animals stay in the second cache,
BLOCKS = 3  # while they serve this many blocks of QUADS.

# The blocks of the Gibbs sampler (marker_blocks.py)
SWEPT_MARKERS = 128
TILE_LANES = 16  # the calls in a word, and the words in a vector
TILE_PLACES = TILE_LANES**2
