import json
import logging
import random

import pytest

from f5serve.core.logs import Logs, Throttle, fields
from f5serve.core.tracing import Tracer, open_tracer

log = logging.getLogger("f5serve.test")


@pytest.mark.parametrize("format", ["text", "json"])
def test_a_value_stays_on_its_line_and_the_level_is_kept(capsys, format):
    Logs("warning", format).install()
    log.info("Unseen")
    log.warning("Seen", extra=fields(key="a\nb\u2028 c=d", model=None))
    [line] = capsys.readouterr().err.splitlines()
    if format == "json":
        assert list(json.loads(line).items())[1:] == [
            ("level", "warning"),
            ("message", "Seen"),
            ("key", "a\nb\u2028 c=d"),
        ]
    else:
        assert line.endswith(r' WARNING Seen key="a\nb\u2028 c=d"')


def test_only_libraries_are_throttled(capsys):
    Logs().install()
    for _ in range(200):
        logging.getLogger("python_multipart.multipart").warning("Theirs")
        log.warning("Ours")
    written = capsys.readouterr().err
    assert (written.count("Ours"), 0 < written.count("Theirs") < 100) == (200, True)


def test_a_throttle_bounds_the_rate_and_counts_all_that_it_drops():
    chance, now, passed = random.Random(1), 0.0, []
    throttle = Throttle(burst=5, a_second=2, clock=lambda: now)
    for gap in [*(chance.expovariate(100) for _ in range(2_000)), 1.0]:
        now += gap
        if throttle.filter(record := logging.makeLogRecord({})):
            passed.append(getattr(record, "fields", {}).get("suppressed", 0))
    assert 2 * now - 2 < len(passed) <= 5 + 2 * now
    assert len(passed) + sum(passed) == 2_001


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, ""),
        ({"OTEL_SERVICE_NAME": "speech"}, ""),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9", "OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "'pigeon'"),
        ({"OTEL_TRACES_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, "http/protobuf or grpc"),
    ],
)
def test_tracing_is_off_unless_it_is_asked_for_and_can_work(monkeypatch, caplog, variables, warning):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert type(open_tracer("test")) is Tracer
    assert warning in caplog.text and bool(caplog.text) == bool(warning)
