"""The one matcher of headings: which of a table's columns are ours, however they are spelled."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from calldensity.advice import Question, QuestionsError, option
from calldensity.display import some_of

_SOUND = "((audio|sound|wav|recording|source|input|in|begin) )?"
_PART = "((window|segment|clip|chunk|detection) )?"
_DAY = "( (day|night|date|on|at|date time|time stamp))?"
_FIRST = "(first|start(ed)?|begin|from|deploy(ed|ment)?|set( (out|up))?|install(ed|ation)?)"
_LAST = (
    "(last|end(ed)?|stop(ped)?|until|to|(retriev|remov)(ed|al)|collect(ed|ion)|pick(ed)? up|recover(ed|y))"
)
_DEGREES = "( (dd|deg(rees)?|decimal|wgs 84|[ne]))*"
_LENGTH = "((record(ing)?|file|audio) )?(duration|length|dur)"

# For each of our columns, patterns for its names, the most trusted first. A space is optional.
# Those after a `~` also have other meanings, and count only for a reader that cannot do without the column.
_NAMES = {
    "file": (
        f"{_SOUND}(file )?path",
        f"{_SOUND}file( name)?",
        "recording( name)?",
        "~",
        ".*(file|path|wav|audio).*",
    ),
    "start": (f"{_PART}(start|begin|onset)( time)?", "~", "(time stamp )?offset", "time stamp|time|position"),
    "end": (f"{_PART}(end|stop)( time)?", "~", "offset"),
    "species": (
        *("common name", "~", "species( name)?", "species (e bird )?code", "(scientific|latin) name"),
        *(
            "annotation",
            "label",
            "(class|taxon|sp|tags?|category|prediction|name|common|scientific)( (name|code|id))?",
        ),
    ),
    "score": (
        "((confidence|detection) )?scores?|conf(idence)?|prob(ability)?|logits?",
        "~",
        ".*(score|conf|prob).*|p",
    ),
    "duration": (f"{_LENGTH}|seconds",),
    "site": ("~", "site( (name|id|code))?", "(location|station|plot|point)( (name|id|code))?"),
    "listener": ("reviewer", "annotator", "observer", "validator"),
    "recorder": ("(recorder|device|aru|unit|logger|serial)( (name|id|serial|number|no))*|folder|prefix",),
    "first day": (f"(deploy(ment)? |recording )?{_FIRST}{_DAY}|(date|day)( time)? {_FIRST}",),
    "last day": (f"(deploy(ment)? |recording )?{_LAST}{_DAY}|(date|day)( time)? {_LAST}",),
    "first time": (f"(deployment )?{_FIRST} time|time {_FIRST}",),
    "last time": (f"(deployment )?{_LAST} time|time {_LAST}",),
    "schedule": ("(recording |sampling )?schedule", "(recording )?(program(me)?|regime)"),
    "cycle": ("duty( cycle)?",),
    "hours": ("(recording |daily )?(hours|periods?|times)",),
    "daily start": ("(daily|schedule|period) (start|from)( time)?",),
    "daily end": ("(daily|schedule|period) (end|stop|to)( time)?",),
    "on": (f"{_LENGTH}|record(ing)?|on( time)?",),
    "off": ("(sleep|off|pause)( (duration|time))?",),
    "every": ("(recording )?(interval|every)|cycle",),
    "latitude": (f"(decimal |gps )?lat(itude)?{_DEGREES}",),
    "longitude": (f"(decimal |gps )?(lon(g(itude)?)?|lng){_DEGREES}",),
}
_IN_ANY_UNIT = ("duration", "on", "off", "every")
_UNITS = {
    "s|secs?|seconds?": 1.0,
    "ms|msecs?|milliseconds?": 1e-3,
    "m|mins?|minutes?": 60.0,
    "h|hrs?|hours?": 3600.0,
}
_ASIDES = re.compile(r"\b(and|of|the|local|[ymdh]{2,4}( (mm|dd|yy|yyyy|hh|ss))+)\b")


@lru_cache(2**14, typed=True)
def key(heading: object) -> str:
    """What is left of a heading when spreadsheets, R and people have had their way with it.

    >>> key("Begin Time (s)") == key("Begin.Time..s.") == key("begin_time_s")
    True
    """
    return re.sub(r"[\W_]", "", str(heading).casefold())


@lru_cache(2**14)
def words_and_unit(heading: str) -> tuple[str, float | None]:
    """A heading's words, and the seconds in the unit that it ends with.

    >>> words_and_unit("FileLength (min)"), words_and_unit("Date and time deployed (local)")
    (('file length', 60.0), ('date time deployed', None))
    """
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower()))
    words = " ".join(_ASIDES.sub("", words).split())
    for unit, seconds in _UNITS.items():
        if found := re.fullmatch(f"(.+?) (?:in )?(?:{unit})", words):
            return found[1], seconds
    return words, None


@dataclass(frozen=True)
class Headings:
    """The columns that a reader looks for.

    Attributes
    ----------
    wanted
        Each is found in any spelling, and ours under their other names too.
    told
        The user's own names for some. A blank says that the table has no such column.
    needed
        Those for which a doubtful name will do, such as `Location` for a sheet's site.
    """

    wanted: Collection[str]
    told: Mapping[str, str] = field(default_factory=dict)
    needed: Collection[str] = ()

    @cached_property
    def _spellings(self) -> dict[str, str]:
        exact = {name.casefold(): name for name in self.wanted}
        return {key(name): name for name in self.wanted if key(name)} | exact

    def respell(self, headings: Iterable[object]) -> tuple[str, ...]:
        """Our name for each heading that has one. A heading that the user has displaced is blank."""
        theirs = [str(heading).strip() for heading in headings]
        told = {key(heading): ours for ours, heading in self.told.items() if heading}
        names = [told.get(key(one)) or self._spellings.get(one.casefold(), one) for one in theirs]
        names = [
            "" if name in self.told and key(one) not in told else name
            for one, name in zip(theirs, names, strict=True)
        ]
        for at, one in enumerate(names):
            if one not in self.wanted and (ours := self._spellings.get(key(one))) and ours not in names:
                names[at] = one if ours in self.told else ours
        for ours in (name for name in self.wanted if name in _NAMES and name not in (*names, *self.told)):
            others = (name for name in names if name not in self.wanted)
            ranks = {one: rank for one in others if (rank := _rank(ours, one, ours in self.needed))}
            best = [name for name, rank in ranks.items() if rank == min(ranks.values())]
            # As location, beside location_id. Any of a recorder's names will do.
            if best and (
                ours == "recorder" or all(key(one).startswith(key(min(best, key=len))) for one in best)
            ):
                names[names.index(min(best, key=len) if ours != "recorder" else best[0])] = ours
        return tuple(names)

    def count(self, headings: Iterable[object]) -> int:
        """How many different ones of ours there are."""
        return len(set(self.respell(headings)).intersection([*self.wanted, *self.told]))

    def require(self, names: Sequence[str], title: str, required: Mapping[str, str]) -> None:
        """Ask for each required column that the respelled `names` lack. It is told under the given key."""
        others = [name for name in names if name and name not in self.wanted]
        if missing := [(ours, told) for ours, told in required.items() if ours not in names]:
            raise QuestionsError([which_column(ours, others, title, told) for ours, told in missing])


@lru_cache(2**14)
def _rank(ours: str, heading: str, doubtful: bool = True) -> int:
    """The place, from 1, of the pattern that makes a heading the name of a column of ours; or 0."""
    patterns, (words, unit) = _NAMES.get(ours, ()), words_and_unit(heading)
    patterns = patterns if doubtful or "~" not in patterns else patterns[: patterns.index("~")]
    if unit and not (ours in _IN_ANY_UNIT or (ours in ("start", "end") and (unit == 1 or doubtful))):
        return 0
    return next((at for at, one in enumerate(patterns, 1) if re.fullmatch(one.replace(" ", " ?"), words)), 0)


def candidates(ours: str, headings: Iterable[str]) -> list[str]:
    """The headings that could be a column of ours, the likeliest first."""
    return sorted((one for one in headings if _rank(ours, one)), key=lambda one: _rank(ours, one))


def which_column(ours: str, headings: Sequence[str], title: str, told: str = "") -> Question:
    likely = candidates(ours, headings)[:5]
    answers = {f"it is {name!r}": option(columns={told or ours: name}) for name in likely}
    shown = some_of(headings, 15)
    return Question(
        f"{title} has no {ours} column, or several.{f' Its other columns are: {shown}.' * bool(shown)}",
        answers | {f"it is {'another' if likely else 'one of these'}": option(columns={told or ours: ...})}
        if shown
        else {},
    )
