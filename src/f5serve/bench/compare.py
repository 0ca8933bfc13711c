"""Two reports side by side, and where the second is worse."""

from itertools import product

from f5serve.bench.report import LOADS, MAX_DRY_SHARE, Report, Summary
from f5serve.bench.settings import Tolerances
from f5serve.bench.tables import FIGURES, Table, figure, setup
from f5serve.core.errors import InputError

# The 90th and 99th percentiles and the means are shown but not judged: one slow request moves them.
_TIMES = ("latency_p50_ms", "latency_p95_ms", "first_audio_p50_ms", "first_audio_p95_ms")
_SCORERS = {"wer": "asr_model", "cer": "asr_model", "similarity": "speaker_model"}


def compare_reports(baseline: Report, candidate: Report, tolerances: Tolerances) -> tuple[list[Table], list[str]]:
    """The tables, and a line for each regression."""
    if baseline.kind != candidate.kind:
        raise InputError(f"A {baseline.kind} report cannot be compared with a {candidate.kind} report")
    if baseline.interrupted or candidate.interrupted:
        raise InputError("An interrupted benchmark cannot be compared. Run it to its end")
    if baseline.target_ms != candidate.target_ms:
        raise InputError(f"The sweeps have different targets: {baseline.target_ms} and {candidate.target_ms} ms")
    shares_a_load = {level.load for level in baseline.levels} & {level.load for level in candidate.levels}
    if baseline.kind != "run" and not (shares_a_load or baseline.highest_load or candidate.highest_load):
        raise InputError("There is nothing to compare: the sweeps share no load, and neither met its target")
    tables, regressions = [_setups(baseline, candidate)], []
    unit = LOADS[baseline.kind]
    unlike = {key for key, scorer in _SCORERS.items() if baseline.scorers.get(scorer) != candidate.scorers.get(scorer)}
    for old, new in product(baseline.levels, candidate.levels):
        if baseline.kind != "run" and old.load != new.load:
            continue
        # Past its target a queue only grows, so the figures there follow the level's length.
        judged = baseline.kind == "run" or baseline.meets_target(old)
        where = "" if baseline.kind == "run" else f" at {old.load:.4g} {unit}"
        rows = []
        for key, (label, _) in FIGURES.items():
            if key in old.summary or key in new.summary:
                values = [figure(old.summary, key), figure(new.summary, key)]
                comparable = key in old.summary and key in new.summary and key not in unlike
                worse = judged and comparable and _is_worse(key, old.summary, new.summary, tolerances)
                change = _change(key, old.summary, new.summary) if comparable else "not compared"
                rows.append([label, *values, change, "worse" if worse else ""])
                if worse:
                    regressions.append(f"{label}{where}: {' to '.join(values)}")
        tables.append(Table([f"Result{where}", "A", "B", "Change", ""], rows))
    if baseline.kind != "run":
        held, holds = baseline.highest_load or 0, candidate.highest_load or 0
        tables.append(Table(["Target", "A", "B"], [[f"Highest load, {unit}", f"{held:.4g}", f"{holds:.4g}"]]))
        if holds < held * (1 - tolerances.speed_tolerance / 100):
            regressions.append(f"Highest load, {unit}: {held:.4g} to {holds:.4g}")
    return tables, regressions


def _setups(baseline: Report, candidate: Report) -> Table:
    old, new = setup(baseline), setup(candidate)
    rows = [[key, old.get(key, "-"), new.get(key, "-")] for key in old | new]
    rows = [[key, a, "same" if a == b else b] for key, a, b in rows if a != b or not key.endswith("versions")]
    return Table(["Setup", "A", "B"], rows, numeric=False)


def _is_worse(key: str, old: Summary, new: Summary, tolerances: Tolerances) -> bool:
    if key == "dry_share":
        return new[key] >= MAX_DRY_SHARE
    if key == "failures" or (key == "underruns" and "dry_share" not in new):
        return new[key] * old["requests"] > old[key] * new["requests"]
    if key in ("wer", "cer"):
        return new[key] - old[key] > tolerances.wer_tolerance / 100
    if key == "similarity":
        return old[key] - new[key] > tolerances.similarity_tolerance
    return key in ("rtf", *_TIMES) and new[key] > old[key] * (1 + tolerances.speed_tolerance / 100)


def _change(key: str, old: Summary, new: Summary) -> str:
    if key.endswith(("_ms", "rtf", "per_second")) and old[key]:
        return f"{new[key] / old[key] - 1:+.1%}"
    return format(new[key] - old[key], f"+{FIGURES[key][1]}")
