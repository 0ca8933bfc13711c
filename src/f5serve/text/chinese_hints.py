"""Rewrite what WeText misreads into a form that it reads well. It takes most dashes for a minus sign."""

import re
from collections.abc import Callable
from functools import cache

from unicode_rbnf import RbnfEngine

from f5serve.text.alphabets import HAN

Match = re.Match[str]
_HINTS: list[tuple[re.Pattern[str], Callable[[Match], str]]] = []

_START = r"(?<!\d)(?<!\d[.,])"
_NUMBER = r"\d+(?!\d)(?:,\d{3})*(?!,\d{3})(?:\.\d+(?!\d))?"
_MONEY = "[$€£¥₹]"
_DASH = "[-‐‑–−－]"
_UNIT = (
    r"(?:[%％‰℃℉€]|°[CF]?|[A-Za-z]{1,3}(?![A-Za-z])|[万亿千百]?(?:[美欧日港]?元|公[里斤分]|[厘毫]?米|小时|分钟|摄氏度"
    r"|[年月日号点时分秒天周岁度个人次倍斤克吨章页层级名位件])|[万亿])"
)
# Aircraft, missiles, spacecraft and isotopes. After other words, a dash is a minus sign.
_SERIES = (
    "(?:[苏歼图米卡安运直轰强教别碳铀钚钴碘铯锶氦氢氧氮钾镭氡锂]|米格|伊尔|雅克|波音|空客|空警|幻影|东风|红旗|鹰击|巨浪|霹雳|长剑"
    "|长征|天宫|神舟|嫦娥|彩虹|翼龙|白杨|萨姆|猎鹰|阿波罗|联盟|哨兵|风云|高分|北斗)"
)
_NAMED = re.compile("[A-Za-z]|[型号式]|战[斗机]|[导火][弹箭]|[飞客]机|[轰运][炸输]|直升|无人|坦克|卫星|病毒|疫苗|系列")
_DIGITS = str.maketrans("0123456789-", "零一二三四五六七八九杠")


def hinted(clause: str) -> str:
    for pattern, hint in _HINTS:
        clause = pattern.sub(hint, clause)
    return clause


def _hint(pattern: str) -> Callable[[Callable[[Match], str]], None]:
    return lambda hint: _HINTS.append((re.compile(pattern), hint))


@cache
def _engine() -> RbnfEngine:
    return RbnfEngine.for_language("zh")


def _spelt(number: str) -> str:
    whole, point, decimals = number.replace(",", "").partition(".")
    if len(whole) > 15:
        return number
    words = re.sub("^二(?=[千万亿])", "两", _engine().format_number(int(whole)).text).replace("〇", "零")
    return words + "点" * bool(point) + decimals.translate(_DIGITS)


def _follows(match: Match, pattern: str) -> bool:
    return bool(re.search(f"(?:{pattern})$", match.string[max(0, match.start() - 8) : match.start()]))


@_hint(r"(?:￥|US\$)(?= ?\d)")
def _currency(match: Match) -> str:
    return "¥" if match[0] == "￥" else "$"


@_hint(
    rf"{_START}(?<!\d )[1-9]\d{{0,2}}(?:(?:,\d\d){{1,5}},\d{{3}}|(?:[ \u00a0\u2009\u202f]\d{{3}}){{1,4}})(?![, ]?\d)"
)
def _groups(match: Match) -> str:
    """5,00,000 and 1 000 000, but not the list 100 200."""
    is_list = re.fullmatch(r"\d{3}(?: [1-9]\d\d)+", match[0]) or _follows(match, "[A-Za-z+] ?|电话|号码")
    return match[0] if is_list else format(int(re.sub(r"\D", "", match[0])), ",")


@_hint(rf"{_START}\d+,\d\d?(?= ?[€%℃°])|(?<=€)\d+,\d\d?(?![\d,])")
def _decimal_comma(match: Match) -> str:
    return match[0].replace(",", ".")


@_hint(rf"({_MONEY})({_NUMBER})(?: ?(?:{_DASH}|[~～]) ?{_MONEY}?({_NUMBER}))?([万亿]?)|{_START}({_NUMBER}) ?([€£])")
def _money(match: Match) -> str:
    sign, low, high, scale = (match[6], match[5], None, "") if match[6] else match.groups()[:4]
    if not (high or match[6] or "," in low):
        return match[0]
    name = {"$": "美元", "€": "欧元", "£": "英镑", "¥": "元", "₹": "印度卢比"}[sign]
    return "到".join(f"{_spelt(amount) if ',' in amount else amount}{scale}{name}" for amount in (low, high) if amount)


@_hint(rf"{_START}(2[0-4]|[01]?\d)[:：]([0-5]\d)(?:[:：]([0-5]\d)秒|[分点](?!钟))")
def _time(match: Match) -> str:
    """It would say the unit twice, or read a ratio."""
    return match[0] if _follows(match, "比分[为是]?|以") else ":".join(filter(None, match.groups()))


@_hint(rf"([:：]\d\d) ?(?:{_DASH}|[～—]) ?(?=\d\d?[:：]\d\d)")
def _span_of_time(match: Match) -> str:
    return f"{match[1]}-"


@_hint(r"(?<=[图表])([1-9]\d?)-(?=\d)")
def _figure(match: Match) -> str:
    return f"{match[1]}杠"


@_hint(
    r"(?<![A-Za-z\d-])([A-Za-z]+-?)(\d+(?:-\d+)+)(?![\d.%]|-\d)|(?:(?<=波音)|(?<=[单编货型]号)|(?<=订单))(\d+(?:-\d+)+)"
)
def _identifier(match: Match) -> str:
    return (match[1] or "").rstrip("-") + (match[2] or match[3]).translate(_DIGITS)


@_hint(rf"{_START}(?<![\d:/-])({_NUMBER})({_UNIT})?( ?)({_DASH}|[~～—]|——)\3(?=(-?{_NUMBER}) ?({_UNIT})?(.?))")
def _range(match: Match) -> str:
    low, unit, _, dash, high, last_unit, following = match.groups("")
    is_sum = "=" in match.string[match.end() :] or "等于" in match.string[match.end() :]
    if is_sum or following == dash or (low[0] == "0" and low[1:2].isdecimal()):  # or a date, or a telephone number
        return match[0]
    if _follows(match, "比分[为是]?|以") and not last_unit:
        return f"{low}比"
    if not unit and (not last_unit or (len(low) == 4 and last_unit in "年月")):
        is_plain = not last_unit and (len(high) < 4 or low[-1] == high[-1] == "0")
        rises = float(low.replace(",", "")) < float(high.replace(",", ""))
        return f"{low}到" if (dash in "~～" and not last_unit) or (is_plain and rises) else f"{low}-"
    return f"{low}{unit or (last_unit if last_unit in '%％‰' else '')}到"


@_hint(rf"(?<=[A-Za-z{HAN}]){_DASH}(?=({_NUMBER})( ?{_UNIT})?)")
def _dash_in_a_name(match: Match) -> str:
    if _follows(match, "零下|负"):
        return ""
    if _follows(match, "[A-Za-z]"):
        is_sum = _follows(match, r"(?<![A-Za-z])[a-z]|UTC|GMT")
        return "减" if is_sum else " "
    is_measured = match[2] and not re.search("[A-Z号]", match[2].replace("°C", ""))
    is_named = _follows(match, _SERIES) or _NAMED.match(match.string, match.end(1))
    return "" if is_named and not is_measured and not _follows(match, "[为是到至于]") else "-"


@_hint(r"(?<![\d%])[–−－](?=\d)")
def _minus(_: Match) -> str:
    return "-"


@_hint(rf"{_START}(?<!/)(\d{{2,3}})/(\d{{2,3}})(?![\d/.])")
def _blood_pressure(match: Match) -> str:
    return f"{_spelt(match[1])}比{_spelt(match[2])}" if _follows(match, "血压[为是]? ?") else match[0]


@_hint(rf"{_START}({_NUMBER}) ?(‰|kWh)")
def _unit(match: Match) -> str:
    return f"千分之{match[1]}" if match[2] == "‰" else f"{match[1]}千瓦时"


@_hint(rf"((?<!\d)-)?{_START}([1-9]\d{{0,2}}(?:,\d{{3}}){{1,4}}(?:\.\d+)?)(?!,?\d| ?[A-Za-z°℃])([%％])?")
def _grouped(match: Match) -> str:
    """Before most words, it would stop at the comma."""
    return "百分之" * bool(match[3]) + "负" * bool(match[1]) + _spelt(match[2])
