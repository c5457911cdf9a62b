"""Select the default reference condition from the conditions' names."""

import re
from collections.abc import Sequence

_WEAK_CONTROL_SCORE = 2
"""The score of a token or pattern that usually, but not always, denotes a control."""
_TOKEN_SCORES = {
    # Names of a control
    r"(si|sh|sg)?(\w*controls?|\w*ctrl|ctl|ctr|cntr?l|scr|scramble|scrambled)|mock|sham"
    r"|veh|vehicle|dmso|placebo|ref|reference|unstim|untr|untx|uninf|healthy"
    r"|(un|non|not|no)(treat|infect|stimulat|induc|injur|expos|target|transfect|transduc|irradiat"
    r"|affect|wound|inoculat|stress|vaccinat|train|lesion|operat|challeng|differentiat)\w*": 4,
    # Ranks below "mock", next to which it denotes a wild-type pathogen
    r"wt|wildtype": 3,
    # Usually a control, but also a treatment or an abbreviation of something else
    r"(si|sh|sg)?(nc|nt|ntc|neg|gfp|luc|lacz)|ct|con|cont|ck|ut|pbs|saline|water|medium|media|naive"
    r"|normal|normoxia|chow|nd|ncd|lfd|sed|sedentary|baseline|basal|resting|none|no|non|without"
    r"|minus|parental|empty|ev|igg|isotype|flox|intact|ambient"
    r"|vector|vec|etoh|hc|pre|before": _WEAK_CONTROL_SCORE,
    # Names of a perturbation
    r"ko|cko|dko|kd|oe|mut|mutant|knockout|knockdown|tg|treated|treatment|infected|stimulated"
    r"|induced|injured|exposed|disease|diseased|case|drug|tumou?r": -1,
}
_SEPARATED_PREFIX = re.compile(
    r"(?i)(?<![a-z])(wild|un|non|not|no)[\W_]+(?=type|treat|infect|stim)"
)
_MIXED_CASE_TOKENS = re.compile(r"(?i)wildtype|etoh|igg|lacz|untx")
_TOKENIZERS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"), re.compile(r"[A-Z]+|[a-z]+")
_WILD_TYPE_OR_ZERO_DOSE = re.compile(r"\+/\+|(?<![\w.,])0(\.0+)?(?![\d.,])|_0(?![\d.,])")


def select_reference(names: Sequence[str]) -> str:
    """Return the name that looks most like a control. Ties go to the first of `names`."""

    def rank_name(name: str) -> tuple[int, int]:
        """Return a key under which the control with fewer tokens wins: WT precedes LPS_WT."""
        score = _score_name(name, names)
        token_count = len(re.split(r"[\W_]+", name)) if score > 0 else 0
        return score, -token_count

    return max(names, key=rank_name)


def has_control_token(name: str) -> bool:
    """Return whether `name` contains a token that unambiguously denotes a control."""
    return any(_score_token(token) > _WEAK_CONTROL_SCORE for token in _split_tokens(name))


def _score_name(name: str, names: Sequence[str]) -> int:
    """Return the sum of the token scores, so that WT_mock outranks WT_drug and KO_mock."""
    score = sum(map(_score_token, _split_tokens(name)))
    # Tet- is the control of Tet+, but p53-/- is not that of p53+/+.
    is_negative_variant = "/" not in name and "-" in name and name.replace("-", "+") in names
    if is_negative_variant or _WILD_TYPE_OR_ZERO_DOSE.search(name):
        score += _WEAK_CONTROL_SCORE
    return score


def _split_tokens(name: str) -> set[str]:
    """Split `name` at punctuation, digits and changes of case: siCtrl, BmWt, WTliver."""
    text = _SEPARATED_PREFIX.sub(lambda match: match[1], name)
    text = _MIXED_CASE_TOKENS.sub(lambda match: f" {match[0].lower()} ", text)
    text = re.sub(r"(?i)h2o", " water ", text)
    return {token.lower() for tokenizer in _TOKENIZERS for token in tokenizer.findall(text)}


def _score_token(token: str) -> int:
    scores = (score for pattern, score in _TOKEN_SCORES.items() if re.fullmatch(pattern, token))
    return next(scores, 0)
