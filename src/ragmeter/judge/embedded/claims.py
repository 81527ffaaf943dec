"""Finds the claims in a text: its sentences, less all that says nothing about the subject."""

import re

from ragmeter.judge.embedded.words import pieces, substance, terms
from ragmeter.judge.interface import Claims
from ragmeter.utils.sentences import LIST_MARKER, split_sentences


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_GIVEN = r"(?:given|provided|above|retrieved|available|supplied)"
_SOURCE = r"(?:passages?|documents?|docs?|contexts?|sources?|texts?|excerpts?|chunks?|articles?|search results?)"
_NUMBERED = r"(?:passages?|documents?|docs?|contexts?|sources?|chunks?) ?#?\d+(?:(?:,| and| &|, and) \d+)*"
_SOURCES = (
    rf"(?:{_NUMBERED}|(?:(?:the|these|this|my) )(?:(?:{_GIVEN}|first|second|third) )?"
    rf"(?:{_SOURCE}|information|documentation|knowledge base)(?: {_GIVEN})?(?: in the (?:{_GIVEN} )?{_SOURCE})?"
    rf"|{_GIVEN} (?:{_SOURCE}|information))"
)
_NOT = r"(?: ?not|n['’]t)"

_CITATION = _pattern(
    r"(?<=[\s.,;:])(?<!returns )(?<!gives )(?<!yields )(?<!prints )(?<!\bis )(?<!= )"  # not a list in code
    r"(?:\[\^?\d+(?:[,–-] ?\d+)*\])+(?=\W*$|[.,;]| (?-i:[A-Z]))"
    r"|(?<=\w{3})(?:\[[1-9]\d?\])+(?=\.$)"  # nor `items[0]`
    r"|【[^】]{0,40}】|\[[^\]]{1,80}\.(?:pdf|md|txt|html|docx)[^\]]{0,20}\]"
    rf"|[(\[] ?(?:[a-z:]+ ){{0,3}}?(?:{_NUMBERED}|sources?:)[^)\]]{{0,200}}[)\]]"
)
_LINK = re.compile(r"\[([^\]]{1,200})\]\((?:https?:|/|#)[^)\s]*\)")
_BOLD = re.compile(r"(?<![\w*])\*\*(?=\w)([^*]+)(?<=\S)\*\*")
_ATTRIBUTION = _pattern(
    rf",? ?\b(?:based (?:solely |only )?on|according to|(?:as )?(?:\w+ed|shown|seen) in|as per) {_SOURCES}"
    r"(?:[,:]|(?=[.)]|$| is | are ))"
    rf"|\b{_SOURCES} (?:also |further )?(?:state|say|mention|explain|note|suggest|indicate|add)s?(?: that\b|:)"
    rf"|\b(?:{_NUMBERED}|the (?:(?:{_GIVEN}|first|second|third) )?passage)"
    r" (?:also |further |briefly )?\w+s(?: that| information (?:on|about))?\b"
    rf"|^{_NUMBERED}:|\b(?:in|from|to) {_NUMBERED}"
)
_PREAMBLE = _pattern(
    r"^(?:(?:sure|certainly|of course|hello|hi|well|okay|ok|however|therefore|thus|so|additionally|also|furthermore"
    r"|moreover|overall|finally|in (?:summary|conclusion|short|addition)|to summari[sz]e|unfortunately|note|answer)[,:]"
    r"|(?:please )?note that|it(?: is|['’]s) (?:also )?(?:important to note|worth noting) that|but\b|step \d+[:.]"
    r"|(?:I(?:['’]m| am) )?(?:sorry|afraid)[,.]|I apologi[sz]e,|the answer(?: to (?:the|your) question)? is\b:?|\s)+"
)
_COURTESY = _pattern(
    r"(?:sure|certainly|of course|absolutely|hello|hi|hey|okay|ok|thanks|good luck|enjoy|sorry|you['’]re welcome"
    r"|(?:that['’]s a |what a )?(?:good|great) question)(?: there)?\W*$"
    r"|(?:I )?hope (?:this|that|these|it)\b|(?:please )?let me know\b|(?:please )?feel free to (?:ask|reach)"
    r"|thank(?:s| you) for\b|(?:I(?:['’]d| would|['’]m| am)? (?:be )?)?(?:happy|glad) to (?:help|assist)|I can help\b"
    r"|if you (?:have|need) (?:any )?(?:more|other|further|additional) (?:questions|help|assistance)"
    r"|(?:is there anything|would you like|do you want me)\b"
    r"|I(?:['’]m| am) sorry\W*$|I apologi[sz]e\b"
    r"|if you have any (?:\w+ )?questions[a-z, ]*(?:feel free to ask|let me know)\W*$"
    r"|(?:(?:and )?that['’]s (?:it|all)|here(?:['’]s| is) (?:my|the|your) answer)\W*$"
    r"|I (?:can|am able to) answer (?:the|this|your) question\W*$"
)
# A citation in the form of a sentence.
_POINTER = _pattern(
    r"(?:this|these|that|it)(?: \w+)? (?:is|are|was|can be) (?:also )?"
    r"(?:stated|mentioned|described|explained|noted|based|found|shown|given|taken) "
    rf"(?:in|from|by|on) {_SOURCES}(?:(?:,| and|, and) {_SOURCES})*\W*$"
)
_TELL = r"(?:answer|know|find|say|tell|help|assist|provide|give|determine|confirm|share|see|locate|comment|discuss)"
_REFUSAL = _pattern(
    rf"\bI(?: (?:really |simply )?(?:do|did|can|could|ca|will|wo){_NOT}(?: be able to)? (?:{_TELL}|have)"
    rf"|(?: am|['’]m| was)(?: not| un|n['’]t) ?(?:sure|certain|aware|able|allowed)| (?:have|found) no| lack)\b"
    rf"|\bwe (?:do|can|could|ca){_NOT} (?:answer|know|find|have (?:any |enough |that |this )?information)\b"
    rf"|^(?:unable to|can{_NOT}|can['’]t) {_TELL}\b|\b(?:unable|not possible|impossible) to answer\b|\bas an AI\b"
    rf"|^(?:{_SOURCES}|(?:it )?(?=.*\b(?:information|details|instructions)\b)) ?(?:do|does|did){_NOT} (?:\w+ly )?"
    r"(?:say|state|mention|specify|provide|contain|include|give|cover|address|answer|offer|have|discuss|explain)\b"
    r"|^(?:(?:it|they) )?do(?:es)? not (?:\w+ly )?(?:mention|explain|say)\b|\bnot (?:\w+ly )?mentioned\W*$"
    r"|\bit(?: is|['’]s) (?:difficult|hard|impossible|not possible) to (?:say|tell|determine|answer)\b"
    rf"|^(?:could|can) you (?:please )?(?:provide|clarify|rephrase|be more)\b"
    rf"|^no (?:\w+ )?{_SOURCE} (?:were )?found\W*$"
    rf"|^none of {_SOURCES}"
    rf"|(?:\bnot|\bnone|n['’]t) (?:\w+ly )?(?:\w+ed|given|found|available|clear) (?:in|from|by) {_SOURCES}"
    r"|^(?:there is |there['’]s |there are )?(?:no|not enough|insufficient) (?:\w+ )?"
    r"(?:information|mention|context|answer|results)(?:\W*$| (?:about|on|of|to|regarding|in|found|available|provided)\b"
    r"| (?:is|was|were) (?:found|available|provided|given)\b)"
    rf"|^{_SOURCES} (?:\w+ )?no (?:\w+ )?(?:information|mention|answer)|^(?:the|this|that|your) question can{_NOT} be"
    r"|\b(?:outside|beyond) (?:of )?my (?:scope|knowledge)"
    r"|^(?:unknown|n/a|no idea|not sure|no comment|unanswerable)\W*$"
    r"|\b(?:ich wei(?:ß|ss) (?:es |das )?(?:leider )?nicht|wei(?:ß|ss) ich (?:leider )?nicht"
    r"|kann (?:ich )?.{0,40}nicht beantworten"
    r"|keine informationen|je ne sais pas|je ne peux pas répondre|no (?:lo )?sé|no puedo responder)\b"
)
# What a refusal goes on to advise is no answer either.
_REFERRAL = _pattern(
    r"(?:please|I (?:would )?(?:recommend|suggest)|you (?:may|might|could|can|should)(?: want to| wish to)?|try)"
    r"(?: that)?(?: you)? (?:contact|consult|check|ask|refer|reach|rephras|try|search|provid)"
)
_CONTRAST = _pattern(r"(?:,? but|[,;] however,?|, (?:al)?though|, and(?= I\b)|;) ")
# Where a second statement starts, outside brackets.
_JOINT = re.compile(r"(?:;|, (?:but|while|whereas)|,(?= which ))(?![^(]*\)) ")
_LEAST_TERMS = 3
_ANNOUNCING = terms("steps methods options below documents given instructions few list summary")


def find_claims(question: str, text: str) -> Claims:
    claims: list[str] = []
    refused = False
    sentences = split_sentences(text)
    for sentence in sentences:
        statement = _plain(sentence)
        parts = [statement]
        if _REFUSAL.search(statement):
            refused = True
            parts = [_PREAMBLE.sub("", clause) for clause in _CONTRAST.split(statement)]
        for part in parts:
            claim = _unattributed(part)
            introduces = len(sentences) > 1 and _introduces(sentence, claim, question)
            if not (_REFUSAL.search(part) or _POINTER.match(part) or introduces) and _is_claim(claim, refused):
                clauses = [clause for clause in _clauses(claim) if not _REFUSAL.search(clause)]
                claims += [piece for clause in clauses for piece in pieces(clause)]
    return Claims(claims=tuple(dict.fromkeys(claims)), declines=refused and not claims)


def _plain(sentence: str) -> str:
    text = " ".join(sentence.split())
    if marker := LIST_MARKER.match(text):
        text = text[marker.end() :]
    text = _CITATION.sub("", _BOLD.sub(r"\1", _LINK.sub(r"\1", text)))
    return _PREAMBLE.sub("", text)


def _unattributed(statement: str) -> str:
    text = _PREAMBLE.sub("", _ATTRIBUTION.sub("", statement))
    return re.sub(r" (?=[.,;](?: |$))", "", " ".join(text.split()))


def _is_claim(statement: str, after_refusal: bool) -> bool:
    if not any(letter.isalnum() for letter in statement) or statement.startswith("```"):
        return False
    if after_refusal and (_REFERRAL.match(statement) or statement.endswith("?")):
        return False
    return not (_COURTESY.match(statement) or _REFUSAL.search(statement))


def _introduces(sentence: str, statement: str, question: str) -> bool:
    """A heading, or a lead-in that adds next to nothing to the question."""
    if not (sentence.startswith("#") or statement.endswith(":") or _BOLD.fullmatch(sentence)):
        return False
    return len(substance(statement) - terms(question) - _ANNOUNCING) <= 2


def _clauses(claim: str) -> list[str]:
    clauses = _JOINT.split(claim)
    if any(len(terms(clause)) < _LEAST_TERMS for clause in clauses):
        return [claim]
    return [_PREAMBLE.sub("", re.sub(r"^which ", "This ", clause)) or clause for clause in clauses]
