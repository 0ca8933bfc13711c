"""The protocol's fixed rates, and the limits on what a request may ask for."""

SAMPLE_RATE = 24_000
HOP_LENGTH = 256
FRAME_RATE = SAMPLE_RATE / HOP_LENGTH

MAX_FRAMES = 4_096  # of one sequence: the reference and one chunk's speech
MIN_SPEECH_FRAMES = 4  # the shortest mel that reaches the vocoder
MAX_SEQUENCES = 32  # in one step; a guided chunk is two
MIN_FRAME_BUDGET = 2 * MAX_FRAMES  # so that the longest guided chunk fits a step

MAX_TEXT_CHARACTERS = 20_000  # answered in one piece
MAX_STREAMED_CHARACTERS = 200_000
MIN_REFERENCE_SECONDS = 0.5  # of speech, once silence is trimmed
MAX_REFERENCE_SECONDS = 30.0  # likewise
MAX_UPLOAD_SECONDS = 120.0  # before trimming
MAX_TRANSCRIPT_CHARACTERS = 5_000
MAX_COMBINING_MARKS = 100  # in a row; Unicode's stream-safe form allows 30, and real writing has fewer than 10
MAX_LEXICON_CHARACTERS = 1_000  # on each side of an entry
MAX_TEXT_FILE_BYTES = 256 * 2**20

CHUNK_SECONDS = (3, 22)

STEPS = (1, 128)
CFG_STRENGTH = (0.0, 10.0)
SWAY = (-1.0, 1.0)
SPEED = (0.25, 4.0)
DURATION_SECONDS = (0.1, 36_000.0)
SEED = (0, 2**63 - 1)
SAMPLE_RATES = (8_000, 192_000)
