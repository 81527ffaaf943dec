import os
import subprocess
import sys

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from doubles.langfuse import decode_spans
from ragmeter.tracing.otlp import Span, encode_trace, export_request

TRACE = "0a" * 16
SPANS = [
    Span("0b" * 8, None, "question", 10.5, 12.0, {f"key.{n}": "é" * 300 for n in range(200)}),
    Span("0c" * 8, "0b" * 8, "sut", 11.0, 11.0, {"empty": ""}, failed=True),
]


def test_spans_keep_their_ids_times_and_attributes():
    body = export_request(encode_trace(TRACE, SPANS))
    assert [(s.trace, s.id, s.parent or None, s.name, s.start, s.end, s.attributes) for s in decode_spans(body)] == [
        (TRACE, *span[:-1]) for span in SPANS
    ]
    [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
    assert [(a.key, a.value.string_value) for a in resource.resource.attributes] == [("service.name", "ragmeter")]
    assert [span.status.code == span.status.STATUS_CODE_ERROR for span in resource.scope_spans[0].spans] == [
        False,
        True,
    ]


def test_a_span_that_is_current_does_not_become_their_parent():
    alone = encode_trace(TRACE, SPANS)
    with TracerProvider(shutdown_on_exit=False).get_tracer("user").start_as_current_span("flow"):
        assert encode_trace(TRACE, SPANS) == alone


def test_otel_variables_change_nothing():
    variables = {
        "OTEL_SDK_DISABLED": "true",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_SERVICE_NAME": "other",
        "OTEL_RESOURCE_ATTRIBUTES": "team=search",
        "OTEL_ATTRIBUTE_COUNT_LIMIT": "1",
        "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "1",
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1",
        "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1",
    }
    script = f"from ragmeter.tracing.otlp import *; print(export_request(encode_trace({TRACE!r}, {SPANS!r})).hex())"
    ran = subprocess.run(
        [sys.executable, "-"], input=script.encode(), env=os.environ | variables, capture_output=True, check=True
    )
    assert ran.stdout.decode().strip() == export_request(encode_trace(TRACE, SPANS)).hex()
