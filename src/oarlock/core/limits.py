"""What Oarlock refuses. Each limit is far above what real models need."""

MAX_RANK = 16
MAX_TENSOR_BYTES = 1 << 36
MAX_RUN_BYTES = 1 << 37
MAX_PROGRAM_BYTES = 1 << 28
MAX_OPS = 200_000
MAX_NESTING = 32
MAX_LOD_LEVELS = 64
MAX_ARRAY_LENGTH = 1 << 20
MAX_CACHE_BYTES = 1 << 32
MAX_THREADS = 256
