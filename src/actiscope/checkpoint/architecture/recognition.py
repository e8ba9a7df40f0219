"""Chooses among the rules that fit, and lets a config.json overrule the choice."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from actiscope.checkpoint.architecture import declared
from actiscope.checkpoint.architecture.adapters import Adapter, figures_of_base, find_adapter
from actiscope.checkpoint.architecture.dimensions import ends_of, ends_of_unknown, figures_of
from actiscope.checkpoint.architecture.matching import Match, match
from actiscope.checkpoint.architecture.names import Names, Shape, Weight, size_of
from actiscope.checkpoint.architecture.result import UNKNOWN, Architecture
from actiscope.checkpoint.architecture.rulebook import base_rule, rules

_MOST_KINDS = 2000  # of name; the largest family has a tenth of this, and each costs time
# Layers of one's own beside a family's: more than this make another model, of which it is a part.
_MOST_STRANGERS = 6
_MOST_STRANGE_SHARE = 0.1
_LOWER = {"high": "medium", "medium": "low", "low": "low"}
# Shapes and configs define these alike, so a difference is worth a remark.
_COMPARED = ("depth", "decoder_depth", "width", "vocabulary", "experts", "classes", "stages")
_LONGEST_KEY = 120


def recognise(shapes: Mapping[str, Shape], config: Mapping[str, Any] | None = None) -> Architecture:
    """`shapes` is one model's state dict; `config` is the config.json beside it, if any."""
    config = config if isinstance(config, Mapping) else {}
    adapter = find_adapter(shapes)
    if adapter and adapter.is_alone:
        evidence = (f"Holds low-rank pairs such as {_short(adapter.example)}, and no base model.",)
        found = Architecture("lora", (), "LoRA adapter", "high", evidence, figures_of_base(adapter))
    else:
        names = Names(shapes)
        found, fit = _from_shapes(names, list(shapes))
        if claim := declared.declared_family(config, found.members or (found.family,)):
            found = _overruled(found, fit, claim, config)
    return _with_rank(found, adapter, config) if adapter else found


def _from_shapes(names: Names, order: list[str]) -> tuple[Architecture, Match]:
    candidates = rules() if len(names.kinds) <= _MOST_KINDS else []
    fits = [fit for rule in candidates if (fit := match(names, rule))]
    total = sum(map(size_of, names.kinds.values())) or 1
    if not (whole := [fit for fit in fits if _is_whole(fit, total)]):
        return _unknown(names, order, fits, total), Match(names, base_rule())
    best = min(whole, key=_rank)
    rule, figures = best.rule, figures_of(best)
    equals = [fit.rule for fit in whole if _rank(fit) == _rank(best)]
    members = tuple(dict.fromkeys(n for each in equals for n in each.members or [each.family]))
    confidence = rule.text("confidence") or "high"
    evidence = [f"Has {_listed(best.found)}."]
    if sizes := [each for each in rule.conditions if ":rank" not in each]:
        evidence.append(f"Its sizes fit: {'; '.join(sizes)} (as name:axis).".replace("^", ""))
    if best.strangers:
        confidence = _LOWER[confidence]
        evidence.append(f"Also has {_listed(best.strangers)}, which {rule.title} does not.")
    else:
        evidence.append(f"Every weight is {rule.title}'s or in a common head.")
    if lookalikes := rule.patterns("lookalikes"):
        confidence = "medium" if confidence == "high" else confidence
        evidence.append(f"Rarer models can have the same weights: {', '.join(lookalikes)}.")
    found = Architecture(
        *(rule.family, (), rule.title, confidence, tuple(evidence), figures),
        *ends_of(best, figures),
        residual=rule.fields["residual"],
    )
    if len(members) > 1:
        evidence.append(f"Weights cannot tell {', '.join(members)} apart.")
        family, title = f"{rule.family}-like", f"{rule.title}-like"
        found = replace(found, family=family, title=title, members=members, evidence=(*evidence,))
    return found, best


def _is_whole(fit: Match, total: int) -> bool:
    is_few = len(fit.strangers) <= _MOST_STRANGERS
    return is_few and not fit.is_altered and size_of(fit.strangers) <= _MOST_STRANGE_SHARE * total


def _rank(fit: Match) -> tuple[int, int]:
    return len(fit.strangers), -fit.rule.demands


def _unknown(names: Names, order: list[str], fits: list[Match], total: int) -> Architecture:
    evidence = "No known family has these names."
    if telling := [fit for fit in fits if not fit.rule.text("confidence")]:
        nearest = min(telling, key=_rank)
        share = size_of(nearest.strangers) / total
        evidence = (
            f"Has names of {nearest.rule.title}, but also {_listed(nearest.strangers)}: "
            f"{share:.0%} of the weights."
        )
    taken, given = ends_of_unknown(names, order)
    bare = Match(names, base_rule())
    figures = {"vocabulary": size} if (size := bare.size(bare.rule.text("vocabulary"))) else {}
    if size and not taken:
        taken = f"tokens, vocabulary of {size:,}"
    return Architecture(evidence=(evidence,), config={**figures}, input=taken, output=given)


def _overruled(
    found: Architecture, fit: Match, claim: declared.Declared, config: Mapping[str, Any]
) -> Architecture:
    stated = declared.declared_figures(config)
    evidence = [f"The config's {claim.source}."]
    own = next((rule for rule in rules() if rule.family == claim.family), None)
    agrees = claim.family in (found.family, *found.members, *fit.rule.patterns("lookalikes"))
    figures = found.config | stated
    if agrees:
        confidence = "high"
        evidence.append(found.evidence[0])
    elif found.family == UNKNOWN:
        confidence = "medium"
        evidence.append("The shapes neither confirm nor contradict it.")
    else:
        confidence = "low"
        evidence += [f"The shapes disagree: they look like {found.title}.", found.evidence[0]]
    for key in _COMPARED:
        if key in stated and found.config.get(key, stated[key]) != stated[key]:
            confidence = "medium" if confidence == "high" else confidence
            evidence.append(
                f"The shapes disagree: {key} is {found.config[key]}, not {stated[key]}."
            )
    if found.family == UNKNOWN and own is None:
        ends, residual = (found.input, found.output), False
    else:
        rule = own if own and not agrees else fit.rule
        ends, residual = ends_of(replace(fit, rule=rule), figures), rule.fields["residual"]
    title = own.title if own else claim.family.replace("_", " ").capitalize()
    return Architecture(
        claim.family, (), title, confidence, tuple(evidence), figures, *ends, residual
    )


def _with_rank(found: Architecture, adapter: Adapter, config: Mapping[str, Any]) -> Architecture:
    rank, evidence = adapter.rank, found.evidence
    if not adapter.is_alone:
        evidence += (f"Carries a LoRA adapter, such as {_short(adapter.example)}.",)
    if (stated := declared.declared_rank(config)) and stated != rank:
        evidence += (f"The config's rank is {stated}; the shapes disagree, with {rank}.",)
    return replace(found, evidence=evidence, config=found.config | {"lora_rank": stated or rank})


def _listed(weights: list[Weight]) -> str:
    """The last three: a rule's own names come after those of its bases."""
    keys = list(dict.fromkeys(each.key for each in weights))
    shown = ", ".join(_short(key) for key in keys[-3:])
    return f"{shown} and {len(keys) - 3:,} more" if len(keys) > 3 else shown


def _short(key: str) -> str:
    return key if len(key) <= _LONGEST_KEY else f"…{key[-_LONGEST_KEY:]}"
