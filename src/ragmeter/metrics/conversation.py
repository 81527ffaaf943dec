"""A follow-up question, read in the light of its history."""

from ragmeter.records import Case


def readings(case: Case) -> list[str]:
    """The question alone, and after each earlier turn that a word like "it" most often points to.

    "How deadly is it?" is far from any good restatement of itself, and near to one once its topic stands before it.
    """
    asked = [turn.content for turn in case.history if turn.role == "user"]
    last = [turn.content for turn in case.history[-1:]]
    topics = dict.fromkeys(topic for topic in asked[:1] + asked[-2:] + last if topic.strip())
    return [case.user_input, *(f"{topic} {case.user_input}" for topic in topics)]
