"""An OpenAI-shaped RAG server on loopback, whose replies have the shape of the default paths."""

import json
import re
import time

from doubles.http import Reply, Server


def completion(response, retrieved_contexts=None, retrieved_ids=None, rephrased_query=None):
    """A reply's body. Chunks without `retrieved_ids` are named doc-1, doc-2 and so on."""
    body = {
        "object": "chat.completion",
        "model": "bot",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": response}}],
        "usage": {"prompt_tokens": 50, "completion_tokens": len(response.split())},
    }
    if retrieved_contexts is not None:
        ids = retrieved_ids or [f"doc-{rank}" for rank in range(1, len(retrieved_contexts) + 1)]
        body["retrieved_contexts"] = [{"id": i, "text": t} for i, t in zip(ids, retrieved_contexts, strict=True)]
    if rephrased_query is not None:
        body["rephrased_query"] = rephrased_query
    return body


def delta(content, finish_reason=None, **fields):
    return {"choices": [{"index": 0, "finish_reason": finish_reason, "delta": {"content": content}}], **fields}


def sse(*events):
    """A stream of server-sent events. Text is sent as it is, and anything else as JSON."""
    lines = [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events]
    return Reply(stream=lines, headers={"content-type": "text/event-stream"})


class SutServer(Server):
    """`answers` is a dict by question, or a function of the question. Put `base_url` in the profile.

    An answer is text, a dict of `completion`'s arguments, or a Reply, which is sent as it is.
    """

    def __init__(self, answers, latency=0.0, **options):
        super().__init__(**options)
        self.answers = answers
        self.latency = latency
        self.base_url = f"{self.url}/v1"

    @property
    def questions(self):
        """Every question asked so far, in order of arrival."""
        return [request.json["messages"][-1]["content"] for request in self.requests if _is_chat(request)]

    def respond(self, request):
        if not _is_chat(request):
            return super().respond(request)
        asked = request.json
        question = asked["messages"][-1]["content"]
        time.sleep(self.latency)
        answer = self.answers(question) if callable(self.answers) else self.answers[question]
        if isinstance(answer, Reply):
            return answer
        body = completion(answer) if isinstance(answer, str) else completion(**answer)
        if not asked.get("stream"):
            return body
        words = re.findall(r"\s*\S+|\s+", body.pop("choices")[0]["message"]["content"])
        return sse(*map(delta, words), delta("", "stop", **body), "[DONE]")


def _is_chat(request):
    return request.method == "POST" and request.path.partition("?")[0].endswith("/chat/completions")
