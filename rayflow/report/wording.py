"""An answer, explained in plain sentences."""

from collections import Counter
from typing import Any

from rayflow.localization.answer import SAME_PLACE_M

_Row = dict[str, Any]
_WINDS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
PART_NAMES = {
    "sky": "open sky",
    "building": "buildings",
    "tree": "trees",
    "road": "roads and pavements",
    "ground": "open ground",
    "unmapped": "what lies beyond the map's reach",
    "ground_colour": "the colours of the ground",
    "off_road": "standing off the road",
    "class_adjacency": "which kinds of landmark are neighbours",
}
_VERDICTS = {
    "supported": "The picture supports that claim.",
    "best_fit": "That agrees with the best guess, which is itself uncertain.",
    "contradicted": "The picture contradicts that claim: the claimed place fits clearly worse.",
    "undecided": "That is somewhere else, but the picture does not rule it out.",
    "unchecked": "That place could not be checked.",
}


def percent(share: float) -> str:
    """Rounding never makes anything certain."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def explanation(row: _Row, method: str) -> list[str]:
    if row["lat"] is None:
        return [f"This photo was not located. {row['note']}"]
    wind = _WINDS[round(row["heading"] / 45) % 8]
    pose = f"{row['lat']:.6f}, {row['lon']:.6f}, facing {wind} ({row['heading']:.0f}°)"
    odds = f"The estimated chance that this is right to within {SAME_PLACE_M:.0f} m is"
    if method == "graph":
        first = f"The best guess is {pose}. The graph method's confidence is not calibrated."
    elif row["status"] == "ok":
        first = f"The photo was probably taken at {pose}. {odds} {percent(row['confidence'])}."
    else:
        first = (
            f"The place is not settled. The best guess is {pose}. {odds} "
            f"{percent(row['confidence'])}, so treat it as a lead and not as a finding."
        )
    return [first, *filter(None, (_support(row), _rivals(row), _claim(row), _camera(row)))]


def _support(row: _Row) -> str:
    helping = sorted((p for p in row["score_parts"] if p["value"] > 0), key=lambda p: -p["value"])
    matched = Counter(mark["class"] for mark in row["landmarks"] if mark["lat"] is not None)
    kinds = ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in matched.most_common())
    parts = " and ".join(PART_NAMES[part["name"]] for part in helping[:2])
    return (f"The fit comes mostly from {parts}. " if parts else "") + (
        f"Of the {len(row['landmarks'])} landmarks in the photo, {matched.total()} have a match on "
        f"the map{f' ({kinds})' if kinds else ''}."
    )


def _rivals(row: _Row) -> str:
    checks, sentences = {check["name"]: check["value"] for check in row["checks"]}, []
    if row["runners_up"]:
        rival = row["runners_up"][0]
        sentences.append(
            f"The next best place is {rival['distance_m']:,.0f} m away, and scores "
            f"{rival['score']:.2f} against this one's {row['score']:.2f}."
        )
    if (lead := checks.get("lead_over_mirror_image")) is not None:
        outcome = (
            "clearly worse" if lead > 0.3 else "only a little worse" if lead > 0 else "as well"
        )
        sentences.append(
            "As a control, the photo's mirror image, a street that is not on this map, "
            f"fits {outcome}."
        )
    return " ".join(sentences)


def _claim(row: _Row) -> str:
    if not row["claim_verdict"]:
        return ""
    return (
        f"The file's GPS tags claim {row['claim_lat']:.6f}, {row['claim_lon']:.6f}, which is "
        f"{row['claim_distance_m']:,.0f} m from the answer. {_VERDICTS[row['claim_verdict']]} "
        "The tags played no part in the search."
    )


def _camera(row: _Row) -> str:
    if row["fov_source"] != "assumed":
        return ""
    return f"The file does not say how wide its lens is, so {row['fov']:.0f}° was assumed."
