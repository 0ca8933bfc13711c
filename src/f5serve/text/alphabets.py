"""Character classes, as the insides of a regular expression's brackets."""

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
KANA = "\u3040-\u30ff"
UNSPACED = HAN + KANA + "\u3001-\u303f\uff01-\uff9f"  # written with no space between words, punctuation included
