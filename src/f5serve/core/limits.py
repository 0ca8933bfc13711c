"""Limits that hold for every model. An option's range stands in its declaration."""

MAX_FRAMES = 4_096  # of one sequence in any engine: the reference and one chunk's speech
MIN_SPEECH_FRAMES = 4  # the shortest mel that reaches the vocoder
MAX_SEQUENCES = 32  # in one step; a guided chunk is two
MIN_FRAME_BUDGET = 2 * MAX_FRAMES  # so that the longest guided chunk fits a step

MAX_TEXT_CHARACTERS = 20_000  # answered in one piece
MAX_WHOLE_SECONDS = 7_200  # likewise
MAX_STREAMED_CHARACTERS = 200_000
MAX_PAUSE_SECONDS = 10.0  # of one pause tag, and of those in a row together
MAX_TEXT_VOICES = 32  # that the tags of one request change to; a batch job has no limit
MAX_INSTRUCTIONS_CHARACTERS = 1_000  # that a model follows. One that ignores them takes as many as a text has

MIN_REFERENCE_SECONDS = 0.5  # of speech, once silence is trimmed
MAX_REFERENCE_SECONDS = 30.0  # likewise
MAX_UPLOAD_SECONDS = 120.0  # before trimming
SAMPLE_RATES = (8_000, 192_000)  # of a reference clip
MAX_TRANSCRIPT_CHARACTERS = 5_000

MAX_COMBINING_MARKS = 100  # in a row; Unicode's stream-safe form allows 30, and real writing has fewer than 10
MAX_LEXICON_CHARACTERS = 1_000  # on each side of an entry
MAX_REQUEST_LEXICON = (1_000, 200)  # entries, and characters on each side of one
MAX_LEXICON_GROWTH = 10  # how many times as long a request's lexicon may make a passage
MAX_TEXT_FILE_BYTES = 256 * 2**20

MAX_EPUB_BYTES = 64 * 2**20  # unpacked, of all the files that are read. Fonts and pictures are not
MAX_EPUB_FILE_BYTES = 16 * 2**20  # likewise, of one
MAX_EPUB_ELEMENTS = 500_000  # in one file
MAX_EPUB_DEPTH = 200  # of elements within elements
MAX_COVER_BYTES = MAX_EPUB_FILE_BYTES
MAX_TITLE_CHARACTERS = 200  # of a book, its author or a chapter; the rest is left out of tags
