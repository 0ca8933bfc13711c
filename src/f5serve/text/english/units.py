"""The names of units and currencies. A bar marks a plural's ending."""

from typing import NamedTuple

from f5serve.text.english.rules import any_of

_PREFIXES = {
    "p": "pico", "n": "nano", "µ": "micro", "μ": "micro", "m": "milli", "c": "centi", "d": "deci", "h": "hecto",
    "k": "kilo", "K": "kilo", "M": "mega", "G": "giga", "T": "tera", "P": "peta",
}  # fmt: skip
# Each with the prefixes that it takes.
_METRIC = {
    "m": ("meter|s", "nµμmck"), "g": ("gram|s", "nµμmkK"), "s": ("second|s", "nµμm"), "l": ("liter|s", "µμmcd"),
    "L": ("liter|s", "µμmcd"), "W": ("watt|s", "mkKMGT"), "Wh": ("watt hour|s", "kKMGT"), "V": ("volt|s", "µμmk"),
    "A": ("amp|s", "µμm"), "Ah": ("amp hour|s", "m"), "Hz": ("hertz", "kKMGT"), "Pa": ("pascal|s", "hkMG"),
    "J": ("joule|s", "kMG"), "N": ("newton|s", "k"), "Ω": ("ohm|s", "kM"), "mol": ("mole|s", "µμm"),
    "cal": ("calorie|s", "k"), "B": ("byte|s", "kKMGTP"), "bit": ("bit|s", "kMG"), "b": ("bit|s", "MG"),
    "bps": ("bit|s per second", "kKMG"), "F": ("farad|s", "pnµμ"), "eV": ("electron volt|s", "kMGT"),
}  # fmt: skip
_ONLY_WITH_A_PREFIX = ("B", "b", "bit", "F")
UNITS = {
    **{symbol: name for symbol, (name, _) in _METRIC.items() if symbol not in _ONLY_WITH_A_PREFIX},
    **{each + symbol: _PREFIXES[each] + name for symbol, (name, prefixes) in _METRIC.items() for each in prefixes},
    "%": "percent", "％": "percent", "‰": "per mille", "¢": "cent|s", "x": "times", "×": "times",
    "°": "degree|s", "°C": "degree|s Celsius", "°F": "degree|s Fahrenheit", "℃": "degree|s Celsius",
    "℉": "degree|s Fahrenheit", "° C": "degree|s Celsius", "° F": "degree|s Fahrenheit", "°N": "degree|s north",
    "°S": "degree|s south", "°E": "degree|s east", "°W": "degree|s west", "° N": "degree|s north",
    "° S": "degree|s south", "° E": "degree|s east", "° W": "degree|s west", "K": "kelvin",
    "in": "inch|es", "ft": "feet", "yd": "yard|s", "yds": "yard|s", "mi": "mile|s", "ha": "hectare|s",
    "KM": "kilometer|s", "Km": "kilometer|s", "kms": "kilometer|s", "KG": "kilogram|s", "kgs": "kilogram|s",
    "mcg": "microgram|s", "t": "ton|s", "oz": "ounce|s", "fl oz": "fluid ounce|s", "fl. oz": "fluid ounce|s",
    "lb": "pound|s", "lbs": "pound|s", "LBS": "pound|s", "gal": "gallon|s", "qt": "quart|s", "tsp": "teaspoon|s",
    "tbsp": "tablespoon|s", "Tbsp": "tablespoon|s", "cc": "cubic centimeter|s",
    "sec": "second|s", "secs": "second|s", "min": "minute|s", "mins": "minute|s", "h": "hour|s", "hr": "hour|s",
    "hrs": "hour|s", "wk": "week|s", "wks": "week|s", "mo": "month|s", "mos": "month|s", "yr": "year|s",
    "yrs": "year|s",
    "mph": "mile|s per hour", "MPH": "mile|s per hour", "kph": "kilometer|s per hour", "kmh": "kilometer|s per hour",
    "mpg": "mile|s per gallon", "rpm": "revolution|s per minute", "bpm": "beat|s per minute",
    "fps": "frame|s per second", "wpm": "word|s per minute", "dpi": "dot|s per inch", "ppm": "part|s per million",
    "psi": "pound|s per square inch", "mmHg": "millimeter|s of mercury", "atm": "atmosphere|s", "hp": "horsepower",
    "Nm": "newton meter|s", "dB": "decibel|s", "px": "pixel|s", "kwh": "kilowatt hour|s", "kw": "kilowatt|s",
    "KiB": "kibibyte|s", "MiB": "mebibyte|s", "GiB": "gibibyte|s", "TiB": "tebibyte|s", "kb": "kilobyte|s",
    "mb": "megabyte|s", "gb": "gigabyte|s", "tb": "terabyte|s", "mbps": "megabit|s per second",
    "gbps": "gigabit|s per second", "hz": "hertz", "khz": "kilohertz", "mhz": "megahertz", "ghz": "gigahertz",
}  # fmt: skip
del UNITS["bps"]  # basis points as often as bits
UNIT = rf"(?=[{''.join(sorted({symbol[0] for symbol in UNITS}))}]){any_of(UNITS)}"
# A unit that is no word, as it follows a number.
SURE_UNIT = rf" ?(?!(?:in|A|K|x)\b){UNIT}(?![^\W\d²³])"


class Currency(NamedTuple):
    name: str
    small: str = ""  # its hundredth


_DOLLAR = Currency("dollar|s", "cent|s")
_DOLLARS = {
    "US": "US", "U.S.": "US", "A": "Australian", "AU": "Australian", "C": "Canadian", "CA": "Canadian",
    "NZ": "New Zealand", "HK": "Hong Kong", "S": "Singapore", "SG": "Singapore", "NT": "Taiwan",
}  # fmt: skip
SIGNS = {
    "$": _DOLLAR, "€": Currency("euro|s", "cent|s"), "£": Currency("pound|s", "pence"),
    "₹": Currency("rupee|s", "paise"), "¥": Currency("yen", "sen"), "₩": Currency("won"), "₽": Currency("ruble|s"),
    "₺": Currency("lira"), "₪": Currency("shekel|s"), "₫": Currency("dong"), "₱": Currency("peso|s"),
    "฿": Currency("baht"), "₦": Currency("naira"), "₴": Currency("hryvnia|s"), "₿": Currency("bitcoin"),
}  # fmt: skip
CURRENCIES = {
    **SIGNS,
    **{f"{code}$": Currency(f"{land} dollar|s", "cent|s") for code, land in _DOLLARS.items()},
    **{f"{code}D": Currency(f"{_DOLLARS[code]} dollar|s", "cent|s") for code in ("US", "AU", "CA", "NZ", "HK", "SG")},
    "EUR": SIGNS["€"], "GBP": SIGNS["£"], "INR": SIGNS["₹"], "Rs": SIGNS["₹"], "Rs.": SIGNS["₹"], "JPY": SIGNS["¥"],
    "KRW": SIGNS["₩"], "CNY": Currency("yuan"), "RMB": Currency("yuan"), "CN¥": Currency("yuan"),
    "CHF": Currency("Swiss franc|s"), "R$": Currency("Brazilian real|s"), "BRL": Currency("Brazilian real|s"),
    "MX$": Currency("Mexican peso|s"), "MXN": Currency("Mexican peso|s"),
}  # fmt: skip
SIGN = f"[{''.join(SIGNS)}]"
CURRENCY_CHARACTERS = "".join(sorted({symbol[0] for symbol in CURRENCIES}))
CURRENCY = rf"(?=[{CURRENCY_CHARACTERS}])(?:{SIGN}|(?<![A-Za-z]){any_of(CURRENCIES.keys() - SIGNS)})"

_SINGULARS = {"feet": "foot", "pence": "penny", "paise": "paisa"}


def named(name: str, *, singular: bool) -> str:
    if not singular:
        return name.replace("|", "")
    return _SINGULARS.get(name) or name.replace("|es", "").replace("|s", "")
