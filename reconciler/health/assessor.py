"""Runs the rules, and reads what they ask for."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from reconciler.cluster.discovery import Discovery
from reconciler.cluster.reader import Reader
from reconciler.core.facts import Fact, Query, Unknown
from reconciler.core.health import Health, Look, Rule
from reconciler.core.objects import CRD, Manifest, ObjectRef, labels_of
from reconciler.health.builtin import RULES
from reconciler.health.custom import by_answers, rule_for
from reconciler.health.rules import health_of
from reconciler.spec import cel
from reconciler.spec.builtin_kinds import IS_NAMESPACED
from reconciler.spec.settings import HealthRule

# Past this many questions about a kind in one namespace, one list answers them all.
_FEW = 4


class _Unread(Exception):
    """Ends a rule that asked for a fact which is not read yet. The rule then runs again."""


class Assessor:
    """For one pass: it keeps the CRDs that it has seen, and reads all else anew in each call."""

    def __init__(
        self,
        reader: Reader,
        discovery: Discovery,
        rules: Sequence[HealthRule],
        rule_of_kind: Callable[[tuple[str, str]], Rule | None],
    ) -> None:
        self._reader, self._discovery = reader, discovery
        self._rules, self._rule_of_kind = rules, rule_of_kind
        self._definitions: dict[tuple[str, str], Manifest | None] = {}
        self.dependent: set[ObjectRef] = set()
        """Those whose verdicts have hung on other objects, a CRD aside."""

    def assess(self, objects: Iterable[Manifest], *, explain: bool = True) -> dict[ObjectRef, Health]:
        """Never waits. Without `explain` the verdicts are the same, and no workload's pods are read."""
        left = {ObjectRef.of(live): live for live in objects}
        for ref, live in left.items():
            if ref.group_kind == CRD:
                self._definitions[live["spec"]["group"], live["spec"]["names"]["kind"]] = live
        custom = self._custom_rules(left)
        facts: dict[Query, Fact] = {}
        healths = {}

        def look(query: Query) -> Fact:
            if query not in facts:
                raise _Unread(query)
            return facts[query]

        def look_for(ref: ObjectRef, query: Query) -> Fact:
            self.dependent.add(ref)
            return look(query)

        while left:
            asked = set()
            for ref, live in left.items():
                rule = custom.get(ref) or self._rule_of_kind(ref.group_kind)
                definition = partial(self._definition, ref.group_kind, look)
                try:
                    healths[ref] = health_of(live, partial(look_for, ref), rule, definition, explain)
                except _Unread as unread:
                    asked.add(unread.args[0])
            left = {ref: live for ref, live in left.items() if ref not in healths}
            facts |= self._read(asked) if asked else {}
        return healths

    def _custom_rules(self, objects: dict[ObjectRef, Manifest]) -> dict[ObjectRef, Rule]:
        def fixed(ref: ObjectRef, health: Health) -> Rule:
            own = self._rule_of_kind(ref.group_kind) or RULES.get(ref.group_kind)
            return Rule(lambda live, look: health, *(own[1:] if own else ()))

        ruled = {ref: rule for ref, live in objects.items() if (rule := rule_for(live, self._rules))}
        answers = cel.evaluate([(rule.expressions(), objects[ref]) for ref, rule in ruled.items()])
        return {ref: fixed(ref, by_answers(each)) for ref, each in zip(ruled, answers, strict=True)}

    def _definition(self, group_kind: tuple[str, str], look: Look) -> Manifest | None:
        resource = self._discovery.preferred(group_kind)
        if resource and group_kind not in self._definitions and group_kind not in IS_NAMESPACED:
            found = look(Query(f"{CRD[0]}/v1", CRD[1], name=f"{resource.plural}.{group_kind[0]}"))
            if not isinstance(found, Unknown) or found.forbidden:
                self._definitions[group_kind] = found[0] if isinstance(found, list) and found else None
        return self._definitions.get(group_kind)

    def _read(self, queries: set[Query]) -> dict[Query, Fact]:
        whole = {query: Query(*query[:3]) for query in queries if query.namespace and not query.name}
        crowd = Counter(whole.values())
        sent = {query: whole[query] if crowd[whole.get(query, query)] > _FEW else query for query in queries}
        facts = self._reader.facts(self._discovery, sent.values())
        return {
            query: fact
            if isinstance(fact := facts[wider], Unknown)
            else [each for each in fact if query.selector.matches(labels_of(each))]
            for query, wider in sent.items()
        }
