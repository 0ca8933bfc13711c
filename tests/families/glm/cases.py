"""The requests on which we are compared with upstream. `upstream/` holds what its own code gave for each.

docs/glm-tts.md says how it was run. The files must be made again if the seeded model or the clip changes.
"""

from pathlib import Path

from f5serve.core.chunk import Chunk
from f5serve.core.options import Options
from f5serve.families.glm.family import GLM
from f5serve.families.glm.locate import VOCODER
from f5serve.families.glm.seeded import SIZES, write_seeded_model
from tests.support.comparison import write_exact_hift

UPSTREAM = Path(__file__).with_name("upstream")
# For the tokenizer, and for what is done to a text before it. Their numbers have been read.
TEXTS = [
    "Hello there, how are you today",
    "I'll say it’s well-known: they'RE done!",
    'He said "never" (twice) — and left...',
    "Really ?! Why ; tell me ,,now?",
    "Stop! Wait,",
    "他说：“你好！”然后——走了……",
    "《红楼梦》、水浒；都读过吗？",
    "用 Deep-Learning 和 ＧＰＵ 吧~",
    "约翰·史密斯（悄悄地）说，好，",
]
# The speech tokenizer's other forms, which its config may ask for.
WHISPERS = {
    "centred": {},
    "causal convolutions": {"encoder_causal_convolution": True},
    "causal": {"encoder_causal_attention": True},
    "blocks": {"quantize_causal_block_size": 20},
}


def chunk(text, seed):
    return Chunk(text, Options(seed=seed).over(GLM.defaults))


# The first has a count of tokens for which upstream's flow is a frame short.
CASES = {"english": chunk("It's not THERE!", 10), "chinese": chunk("琴<|X|><|IAN2|>?", 17)}


def write_compared_model(folder, size="small"):
    settings = write_seeded_model(folder, size, tokens_per_text_token=None)
    write_exact_hift(folder / VOCODER, SIZES[size].hift)
    return settings
