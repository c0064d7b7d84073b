"""The parents of one population, their contributions and their matings. Each limit that fails is named."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpkit.numerics.arrays import Flags, Floats, Integers
from gpkit.relationships.inheritance import Inheritance
from gpkit.runtime.budget import require_memory
from gpkit.runtime.errors import InputError, some
from gpkit.runtime.progress import log
from gpkit.selection.compatibility import Compatibility
from gpkit.selection.contributions import RATE_TOLERANCE, Frontier, Pool, truncation_curve
from gpkit.selection.mating import apportioned, paired, paired_without_sexes, within_rate
from gpkit.selection.ranking import FEMALE, MALE, Candidates
from gpkit.workflows.options.decisions import SelectOptions
from gpkit.workflows.selecting.candidates import within
from gpkit.workflows.selecting.mating_rules import MatingRules

# The curve of gain against inbreeding has points at these multiples of the chosen trade-off.
STEPS_UP = np.array([1.5, 2.2, 3.3, 5, 8, 15, 40])
STEPS_DOWN = np.array([0.75, 0.55, 0.4, 0.25, 0.15, 0.08, 0.03])
MANY_FREE = 400  # The curve goes no lower once this many contributions are between bounds, as that is slow.
MANY_CANDIDATES = 1000
CURVE_POINTS = 60  # The curve of truncation has at most this many points.
NAMES = {MALE: "males", FEMALE: "females", "": "candidates"}


@dataclass
class MatingPlan:
    """The mating plan of one population. Only the limit on families keeps any of `candidates` out."""

    candidates: Candidates
    options: SelectOptions
    sexes: tuple[str, ...]
    figures: dict[str, Any] = field(default_factory=dict)
    curve: list[dict[str, Any]] = field(default_factory=list)
    matings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.population: str = self.candidates.population[0]
        self.allowed: Flags = ~self.candidates.beyond_family_limit(self.options.max_per_family)
        self.contributions: Floats = np.zeros(len(self.allowed))
        self.counts: Integers = np.zeros(len(self.allowed), int)
        self.rules: MatingRules | None = None
        self.compatibility: Compatibility | None = None
        self.figures |= {"population": self.population, "candidates": len(self.allowed)}

    def truncate(self) -> None:
        options, gains = self.options, []
        for sex in self.sexes:
            flag, count = f"--{NAMES[sex]}", {MALE: options.males, FEMALE: options.females}.get(sex)
            flag, count = (flag, count) if count else ("--top", options.top)
            if not count:
                continue
            if len(members := self._allowed(sex)) < count:
                reason = f"there are {self._counted(sex)}"
                if flag == "--top" and len(self.sexes) > 1:
                    reason += " (--top counts in each sex, and --males and --females in one)"
                raise self._unmet(f"{flag} {count}", reason)
            self.contributions[members[:count]] = 1 / count / len(self.sexes)
            index = self.candidates.index
            gains.append(index[members[:count]].mean() - index[self.candidates.sex == sex].mean())
        self.figures |= {
            "parents": np.count_nonzero(self.contributions),
            "gain": sum(gains) / len(self.sexes),
        }

    def relate(
        self, relationship: Floats, inheritance: Inheritance, rules: MatingRules | None = None
    ) -> None:
        """Optimise the contributions, or take those of truncation; and then plan the matings."""
        options, limit = self.options, self.options.inbreeding_rate
        sex = np.where(self.candidates.sex == FEMALE, 1, 0)
        self.rules, self.compatibility = rules, rules.compatibility(sex) if rules else None
        relationship *= 2 / inheritance.ploidy  # twice the coancestry
        pool = Pool(self.candidates.index, relationship, sex, self._caps())
        if pool.coancestry > 1 - 1e-6:
            raise InputError(f"The candidates{within(self.population)} are all alike, and fully inbred.")
        if limit is not None:
            self._optimise(pool, limit)
        elif options.matings:
            counts = apportioned(pool, self.contributions, options.matings)
            self.counts = self._within_rules(pool, counts, pool.index)
        if options.matings:
            self.contributions = self.counts / (2 * options.matings)
            self._pair(pool, inheritance)
        self.figures |= {"parents": np.count_nonzero(self.contributions), "coancestry": pool.coancestry}
        self.figures |= {"gain": pool.gain(self.contributions), "rate": pool.rate(self.contributions)}
        if options.sire_line:  # crossbreds do not replace their parents
            del self.figures["rate"], self.figures["coancestry"]

    def _within_rules(self, pool: Pool, wanted: Integers, merit: Floats) -> Integers:
        """The counts of matings, with the fewest moved to other candidates so that the rules pair all."""
        if not (self.rules and self.compatibility):
            return wanted
        caps = np.rint(wanted.sum() * pool.cap).astype(int)
        busiest = np.array([wanted[pool.sex == sex].max() for sex in (0, 1)])[pool.sex]
        for most in (np.minimum(caps, busiest), caps):
            if (counts := self.compatibility.nearest(wanted, most, merit)) is not None:
                break
        else:
            reason = f"at most {self.compatibility.most_matings(caps):,} keep to {self.rules.flags}"
            if (alone := self.compatibility.without_mates(caps > 0)).any():
                reason += f", and no mate is allowed for {some(self.candidates.ids[alone], 3)}"
            raise self._unmet(f"--matings {self.options.matings}", reason, self.rules.remedy())
        self.figures["moved_by_rules"] = moved = int(np.maximum(wanted - counts, 0).sum())
        if moved:
            log.warning(
                "To keep to %s, %s of the %s places as sire or dam%s go to other candidates.",
                *(self.rules.flags, f"{moved:,}", f"{wanted.sum():,}", within(self.population)),
            )
        return counts

    def _optimise(self, pool: Pool, limit: float) -> None:
        frontier, constraint = Frontier(pool), f"--inbreeding-rate {limit:g}"
        # The lowest rate itself would take minutes to find, since nearly all candidates contribute to it.
        is_slow = len(pool.index) > MANY_CANDIDATES and limit < pool.rate(pool.even)
        if is_slow and (floor := pool.floor()) > limit:
            raise self._unmet(constraint, f"no rate under {floor:.2g} is possible")
        trade_off, self.contributions = frontier.within(limit)
        if (rate := pool.rate(self.contributions)) > limit + RATE_TOLERANCE:
            counted = " and ".join(map(self._counted, self.sexes))
            caps = " at their limits of matings" if self.options.matings else ""
            raise self._unmet(constraint, f"the lowest rate from {counted}{caps} is {_upwards(rate)}")
        self.figures["optimum_gain"] = pool.gain(self.contributions)
        if matings := self.options.matings:
            counts, merit = apportioned(pool, self.contributions, matings), trade_off * frontier.merit
            counts = self._within_rules(pool, counts, merit - 2 * pool.related(self.contributions))
            self.counts = within_rate(pool, counts, merit, limit, self.compatibility)
            if (rate := pool.rate(self.counts / (2 * matings))) > limit + RATE_TOLERANCE:
                under = f" under {self.rules.flags}" if self.rules else ""
                reason = f"the lowest rate found for --matings {matings}{under} is {_upwards(rate)}"
                raise self._unmet(constraint, reason, "Raise it, or plan more matings")
        self._trace(frontier, trade_off, limit)

    def _trace(self, frontier: Frontier, trade_off: float, limit: float) -> None:
        pool = frontier.pool
        solutions = [frontier.at(price) for price in (trade_off or 0.01) * STEPS_UP]
        solutions.append(frontier.at(trade_off))
        for step in STEPS_DOWN:
            if pool.between(solutions[-1]).sum() < MANY_FREE:
                solutions.append(frontier.at(step * trade_off))
        points = {round(pool.rate(shares), 8): shares for shares in solutions}
        rows = [
            ("optimal", np.count_nonzero(shares), rate, pool.gain(shares))
            for rate, shares in sorted(points.items())
        ]
        parents, rate, gain = truncation_curve(pool)
        shown = set(np.geomspace(1, len(rate), CURVE_POINTS).round().astype(int) - 1)
        if len(feasible := np.flatnonzero(rate <= limit)):
            shown.add(best := feasible[gain[feasible].argmax()])
            self.figures |= {"truncation_gain": gain[best], "truncation_parents": parents[best]}
        rows += [
            ("truncation", parents[point], rate[point], gain[point]) for point in sorted(shown, reverse=True)
        ]
        names = ("population", "method", "parents", "rate", "gain")
        self.curve = [dict(zip(names, (self.population, *row), strict=True)) for row in rows]

    def _caps(self) -> Floats:
        options, caps = self.options, np.zeros(len(self.allowed))
        limits = {
            MALE: ("--max-per-sire", options.max_per_sire),
            FEMALE: ("--max-per-dam", options.max_per_dam),
            "": ("--max-per-parent", options.max_per_parent or options.matings),  # none is selfed
        }
        for sex in self.sexes:
            if not len(members := self._allowed(sex)):
                raise InputError(
                    f"No {NAMES[sex]}{within(self.population)} can be parents. Check --candidates and the "
                    "sexes, and that they have values and are in the genotypes or the pedigree."
                )
            caps[members] = 1 / len(self.sexes)
            if options.matings and (most := limits[sex][1]):
                caps[members] = min(most / options.matings, 1) / 2
                chosen = np.count_nonzero(self.contributions[members])
                possible = min(most, options.matings) * (chosen or len(members)) * len(self.sexes) // 2
                if possible < options.matings:
                    parents = f"{chosen:,} selected {NAMES[sex]}" if chosen else self._counted(sex)
                    reason = f"{parents} at {limits[sex][0]} {most} give {possible:,}"
                    raise self._unmet(f"--matings {options.matings}", reason)
        return caps

    def _pair(self, pool: Pool, inheritance: Inheritance) -> None:
        limit, ids = self.options.max_inbreeding, self.candidates.ids
        if inheritance.ploidy > 2:  # a polyploid's inbreeding is not the coancestry of the parents
            of_offspring = inheritance.offspring_inbreeding(pool.relationship * (inheritance.ploidy / 2))
            pool = replace(pool, relationship=2 * of_offspring)
        require_memory(pool.relationship.nbytes + 6 * self.counts.sum() ** 2, "Pairing the parents")
        sexed, most = len(self.sexes) > 1, np.inf if limit is None else limit
        if sexed:
            sire, dam, count = paired(pool.relationship, pool.sex, self.counts, most, self.compatibility)
        else:
            sire, dam, count = paired_without_sexes(pool.relationship, self.counts, most)
        inbreeding = pool.relationship[sire, dam] / 2
        if limit is not None and (above := inbreeding > limit + RATE_TOLERANCE).any():
            pairs = zip(ids[sire[above]], ids[dam[above]], inbreeding[above], strict=True)
            named = some((f"{first} x {second} ({value:.3f})" for first, second, value in pairs), 3)
            under = f" under {self.rules.flags}" if self.rules else ""
            reason = (
                f"any pairing of these parents{under} leaves {count[above].sum():,} above it, such as {named}"
            )
            raise self._unmet(f"--max-inbreeding {limit:g}", reason, "Raise it, or choose more parents")
        left, right = ("sire", "dam") if sexed else ("parent1", "parent2")
        self.matings = {"population": self.population, left: ids[sire], right: ids[dam], "matings": count}
        self.matings |= {"index": (pool.index[sire] + pool.index[dam]) / 2, "inbreeding": inbreeding}
        for name, cells in self.rules.columns(sire, dam).items() if self.rules else ():
            self.matings.setdefault(name, cells)
        sires, dams = (np.where(pool.sex == sex, 2 * self.contributions, 0) for sex in (0, 1))
        self.figures["offspring_inbreeding"] = np.average(inbreeding, weights=count)
        self.figures["random_inbreeding"] = dams @ pool.related(sires) / 2
        if not sexed:  # at random, but without selfing
            shares = self.contributions
            of_pairs = shares @ pool.related(shares) - shares**2 @ pool.relationship.diagonal()
            self.figures["random_inbreeding"] = of_pairs / (1 - shares @ shares) / 2

    def _allowed(self, sex: str) -> Integers:
        return np.flatnonzero(self.allowed & (self.candidates.sex == sex))

    def _counted(self, sex: str) -> str:
        limited = (~self.allowed & (self.candidates.sex == sex)).any()
        return f"{len(self._allowed(sex)):,} {NAMES[sex]}" + (
            f" within --max-per-family {self.options.max_per_family}" if limited else ""
        )

    def _unmet(
        self, constraint: str, reason: str, remedy: str = "Relax a limit, or add candidates"
    ) -> InputError:
        return InputError(f"{constraint} cannot be met{within(self.population)}: {reason}. {remedy}.")


def _upwards(rate: float) -> str:
    """The rate as text, rounded up so that the printed rate can be met."""
    return f"{np.ceil(rate * 1e5) / 1e5:.5f}"
