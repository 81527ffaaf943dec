def answer(question):
    return "We open at nine."


def length(response):
    return min(len(response) / 100, 1)
