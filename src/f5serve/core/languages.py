"""A language as people and other servers' clients name it, and its code."""

import re

from f5serve.core.errors import InputError

_CODE = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z0-9]{2,8}){0,3}")
_LONGEST = 40
_NAMES = {
    "auto": "auto automatic", "none": "none",
    "af": "afrikaans", "am": "amharic", "ar": "arabic العربية", "as": "assamese", "az": "azerbaijani",
    "be": "belarusian", "bg": "bulgarian", "bn": "bengali bangla", "ca": "catalan", "cs": "czech", "cy": "welsh",
    "da": "danish", "de": "german deutsch", "el": "greek", "en": "english", "es": "spanish español", "et": "estonian",
    "eu": "basque", "fa": "persian farsi", "fi": "finnish suomi", "fr": "french français", "ga": "irish",
    "gl": "galician", "gu": "gujarati", "he": "hebrew", "hi": "hindi हिन्दी", "hr": "croatian", "hu": "hungarian",
    "hy": "armenian", "id": "indonesian", "is": "icelandic", "it": "italian italiano", "ja": "japanese 日本語",
    "ka": "georgian", "kk": "kazakh", "km": "khmer", "kn": "kannada", "ko": "korean 한국어", "lt": "lithuanian",
    "lv": "latvian", "mk": "macedonian", "ml": "malayalam", "mn": "mongolian", "mr": "marathi", "ms": "malay",
    "my": "burmese", "ne": "nepali", "nl": "dutch nederlands", "no": "norwegian", "or": "odia", "pa": "punjabi",
    "pl": "polish polski", "pt": "portuguese português", "ro": "romanian", "ru": "russian русский", "si": "sinhala",
    "sk": "slovak", "sl": "slovenian", "sq": "albanian", "sr": "serbian", "sv": "swedish svenska", "sw": "swahili",
    "ta": "tamil", "te": "telugu", "th": "thai", "tl": "tagalog filipino", "tr": "turkish türkçe", "uk": "ukrainian",
    "ur": "urdu", "uz": "uzbek", "vi": "vietnamese", "yue": "cantonese 粤语", "zh": "chinese mandarin 中文 普通话",
}  # fmt: skip
_CODES = {name: code for code, names in _NAMES.items() for name in names.split()}


def language_code(language: object) -> str | None:
    """A code, "auto" or "none". A blank is the same as no language, and a region in brackets is dropped."""
    if language is None:
        return None
    if isinstance(language, str) and len(language) <= _LONGEST:
        if not (given := language.strip()):
            return None
        if code := _CODES.get(given.partition("(")[0].strip().lower()):
            return code
        if _CODE.fullmatch(given):
            return given
    shown = language[:_LONGEST] if isinstance(language, str) else language
    raise InputError(
        f"language must be a code such as en or zh-CN, a name such as English, or auto or none, not {shown!r:.40}"
    )


def bare_language(code: str) -> str:
    """A code without its script or region, in lower case: zh for zh-CN."""
    return re.split("[-_]", code)[0].lower()
