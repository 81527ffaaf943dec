"""Encodes spans whose ids and times are already known, with OpenTelemetry's SDK."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SynchronousMultiSpanProcessor, Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, set_span_in_context

_RESOURCE = Resource({"service.name": "ragmeter"})  # `Resource.create` would add OTEL_RESOURCE_ATTRIBUTES
_SCOPE = InstrumentationScope("ragmeter")
# A limit that is left out is read from the environment.
_NO_LIMITS = SpanLimits(
    max_attributes=SpanLimits.UNSET,
    max_events=SpanLimits.UNSET,
    max_links=SpanLimits.UNSET,
    max_span_attributes=SpanLimits.UNSET,
    max_event_attributes=SpanLimits.UNSET,
    max_link_attributes=SpanLimits.UNSET,
    max_attribute_length=SpanLimits.UNSET,
    max_span_attribute_length=SpanLimits.UNSET,
)


class Span(NamedTuple):
    id: str  # in hex
    parent_id: str | None
    name: str
    start: float  # seconds since 1970
    end: float
    attributes: dict[str, str]
    failed: bool = False


def encode_trace(trace_id: str, spans: Sequence[Span]) -> list[bytes]:
    """Each span as an OTLP message of its own, so that requests can be filled by size and split again."""
    request = encode_spans(list(_record(trace_id, spans)))
    return [span.SerializeToString() for span in request.resource_spans[0].scope_spans[0].spans]


def export_request(encoded_spans: Iterable[bytes]) -> bytes:
    """The body of an OTLP request that holds spans from `encode_trace`."""
    # The encoder writes the resource and the scope only around a span, which the real ones then replace.
    [placeholder] = _record("1", [Span("1", None, "", 0, 0, {})])
    request = encode_spans([placeholder])
    spans = request.resource_spans[0].scope_spans[0].spans
    del spans[:]
    for encoded in encoded_spans:
        spans.add().ParseFromString(encoded)
    return request.SerializeToString()


class _GivenIds(IdGenerator):
    def __init__(self, trace_id: str, span_ids: Iterable[str]) -> None:
        self._trace_id = trace_id
        self._span_ids = iter(span_ids)

    def generate_trace_id(self) -> int:
        return int(self._trace_id, 16)

    def generate_span_id(self) -> int:
        return int(next(self._span_ids), 16)


def _record(trace_id: str, spans: Sequence[Span]) -> Iterator[ReadableSpan]:
    # The tracer comes from no TracerProvider, since OTEL_SDK_DISABLED turns those off. It exports nothing by itself.
    tracer = Tracer(
        sampler=ALWAYS_ON,
        resource=_RESOURCE,
        span_processor=SynchronousMultiSpanProcessor(),  # type: ignore[no-untyped-call]
        id_generator=_GivenIds(trace_id, [span.id for span in spans]),
        instrumentation_info=None,  # type: ignore[arg-type]  # deprecated in favour of the scope
        span_limits=_NO_LIMITS,
        instrumentation_scope=_SCOPE,
        meter_provider=NoOpMeterProvider(),
    )
    for span in spans:
        context = Context()  # empty, or a root span would become a child of Prefect's or the user's current span
        if span.parent_id:
            parent = SpanContext(int(trace_id, 16), int(span.parent_id, 16), is_remote=False)
            context = set_span_in_context(NonRecordingSpan(parent), context)
        started = tracer.start_span(span.name, context, attributes=span.attributes, start_time=_nanoseconds(span.start))
        if span.failed:
            started.set_status(StatusCode.ERROR)
        started.end(_nanoseconds(span.end))
        yield cast(ReadableSpan, started)


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e6) * 1000
