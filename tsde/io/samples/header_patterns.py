"""Classify a sample sheet column by its header, for cases where its values are ambiguous."""

import re
from typing import Literal

type RoleHint = Literal[
    "batch", "technical", "covariate", "tissue", "subject", "replicate", "factor"
]

_PATTERN_BY_HINT: dict[RoleHint, str] = {
    "batch": r"\w*batch\w*",
    "tissue": (
        r"tissues?|organs?|organism_part|cell_?(type|class|population|subset)s?|clusters?|region"
        r"|compartment|fraction|source_name|body_site|populations?|subsets?|lineage"
    ),
    "factor": (
        r"conditions?|cond|treatments?|treat|genotype|strain|species|arm|diet|drug|compound|dose"
        r"|stim\w*|infect\w*|virus|disease|diagnosis|temp|temperature|medium|sirna|shrna"
    ),
    "technical": (
        r"(seq\w*?)?(lane|run|date)s?|flow_?cell|plate|pool|chip|(lib\w*?)?prep\w*|kit|protocol"
        r"|extraction|instrument|sequencer|platform|operator|technician|cent(er|re)|lab|site"
        r"|layout|librarylayout|avgspotlen|rin|rqn|dv200|pmi|quality"
    ),
    "covariate": r"sex|gender|age",
    "subject": (
        r"(subject|subj|donor|patient|individual|animal|mouse|rat|participant|volunteer|person)"
        r"s?(id)?|pid"
    ),
    "replicate": r"(bio(logical)?)?rep(licate)?s?(id|no|number)?",
}
# donor_weight is a property of the donor, not its identifier.
_IDENTIFIER_SUFFIX = r"(_(id|no|nr|num|number|code|name|label))?"
_IDENTIFIER_OR_DEPTH = (
    r"\w*id|no|number|index|order|barcode|label|read|base|byte|spot|depth|lib(rary)?_?size|count"
)


def infer_role_hint(name: str) -> RoleHint | None:
    """Return the first hint that a word of `name`, a normalized header, matches."""
    return next((hint for hint in _PATTERN_BY_HINT if _is_hint_match(name, hint)), None)


def _is_hint_match(name: str, hint: RoleHint) -> bool:
    suffix = _IDENTIFIER_SUFFIX if hint in ("subject", "replicate") else r"(_\w+|\d+)?"
    return bool(re.fullmatch(rf"(\w+_)?({_PATTERN_BY_HINT[hint]}){suffix}", name))


def is_identifier_or_depth(name: str) -> bool:
    """Return whether the header `name` denotes a serial number or a sequencing depth."""
    return bool(re.search(rf"(^|_)({_IDENTIFIER_OR_DEPTH})s?(_|$)", name))


def is_sequencing_run_header(name: str) -> bool:
    """Return whether the header `name` denotes a lane, a run or a file of reads."""
    return bool(re.search(r"lane|fastq|flow_?cell|(^|_)(run|r1|read_?1)(_|$)", name))
