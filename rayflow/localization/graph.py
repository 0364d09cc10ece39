"""Stages C and D of Bonaventura et al.: covisibility graphs, and matching them by class."""

from dataclasses import dataclass

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from rayflow.classes import AERIAL_CLASSES
from rayflow.localization.landmarks import Landmarks

_LOWER = np.tril_indices(AERIAL_CLASSES)


def _class_adjacency(classes: np.ndarray, covisible: np.ndarray) -> np.ndarray:
    """Edges counted by pair of classes, as the lower triangle of that matrix."""
    member = np.eye(AERIAL_CLASSES)[classes]
    counts = member.T @ covisible @ member
    return (counts / (1 + np.eye(AERIAL_CLASSES)))[_LOWER]


def _connecting(distances: np.ndarray, least: float) -> float:
    """The window, no smaller than `least`, at which the graph becomes connected."""
    return (
        max(least, float(minimum_spanning_tree(distances + 1e-9).max()))
        if len(distances)
        else least
    )


def _covisible(distances: np.ndarray, window: float) -> np.ndarray:
    # Some position of a sliding window holds both exactly when they are no farther apart than it.
    return (distances <= window) & ~np.eye(len(distances), dtype=bool)


def photo_links(across: np.ndarray, aspect: float, wraps: bool, variable: bool) -> np.ndarray:
    """The window is as wide as the photo is high or, if `variable`, wide enough to connect."""
    distances = np.abs(across[:, None] - across)
    distances = np.minimum(distances, 1 - distances) if wraps else distances
    return _covisible(distances, _connecting(distances, 1 / aspect) if variable else 1 / aspect)


def photo_adjacency(landmarks: Landmarks, aspect: float, wraps: bool, variable: bool) -> np.ndarray:
    links = photo_links(landmarks.xy[:, 0], aspect, wraps, variable)
    return _class_adjacency(landmarks.classes, links)


@dataclass(frozen=True)
class Candidate:
    centre: np.ndarray  # x and y, in the landmarks' pixels
    window: float
    landmarks: Landmarks
    likelihood: float


class MapGraph:
    """The covisibility graph of aerial landmarks, and the place that each clique stands for.

    Without `window`, it starts at the mean distance to the nearest landmark plus five standard
    deviations, and grows until the graph is connected or it is `widest`.
    """

    def __init__(self, landmarks: Landmarks, window: float | None, widest: float = np.inf) -> None:
        self.landmarks = landmarks
        distances = cdist(landmarks.xy, landmarks.xy, "chebyshev")
        if window is None and len(landmarks) > 1:
            nearest = np.sort(cdist(landmarks.xy, landmarks.xy), axis=1)[:, 1]
            window = min(_connecting(distances, nearest.mean() + 5 * nearest.std()), widest)
        self.window = window or 1.0
        self.links = covisible = _covisible(distances, self.window)
        # Squares that overlap pairwise share a point, so each clique is what some window holds.
        cliques = sorted(
            sorted(clique) for clique in nx.find_cliques(nx.from_numpy_array(covisible))
        )
        self.cliques = np.zeros((len(cliques), len(landmarks)), bool)
        for member, clique in zip(self.cliques, cliques, strict=True):
            member[clique] = True
        members = self.cliques.astype(np.float32)
        shares_half = members @ members.T >= members.sum(axis=1, keepdims=True) / 2
        self.places = shares_half @ members > 0
        self.has_class = members @ np.eye(AERIAL_CLASSES)[landmarks.classes] > 0
        adjacencies = [
            _class_adjacency(landmarks.classes[p], covisible[np.ix_(p, p)]) for p in self.places
        ]
        self.adjacencies = np.reshape(adjacencies, (len(cliques), len(_LOWER[0])))
        self.centres = self.places @ landmarks.xy / self.places.sum(axis=1, keepdims=True)

    def likelihoods(self, adjacency: np.ndarray) -> np.ndarray:
        """The cosine between the photo's class adjacency and each place's."""
        lengths = np.linalg.norm(self.adjacencies, axis=1) * np.linalg.norm(adjacency)
        return np.asarray(self.adjacencies @ adjacency / np.maximum(lengths, 1e-12))


def best_candidates(
    graphs: list[tuple[MapGraph, np.ndarray]], photo: Landmarks, adjacency: np.ndarray, count: int
) -> list[tuple[Candidate, float]]:
    """The top candidates with their posteriors. Each graph comes with a mask of places to try.

    A relevant clique holds every class that the photo has; if none does, as many as any does.
    """
    wanted = np.unique(photo.classes)
    held = [
        np.where(allowed, graph.has_class[:, wanted].sum(axis=1), 0) for graph, allowed in graphs
    ]
    most = max([1, *(counts.max(initial=0) for counts in held)])
    found: list[Candidate] = []
    total, places = 0.0, 0
    for (graph, _), counts in zip(graphs, held, strict=True):
        (relevant,) = np.nonzero(counts == most)
        # Neighbouring cliques often grow into the same place.
        relevant = relevant[
            np.sort(np.unique(graph.centres[relevant], axis=0, return_index=True)[1])
        ]
        likelihoods = graph.likelihoods(adjacency)[relevant]
        total, places = total + likelihoods.sum(), places + len(relevant)
        for n in np.argsort(-likelihoods, kind="stable")[:count]:
            landmarks = graph.landmarks[graph.places[relevant[n]]]
            found.append(
                Candidate(
                    graph.centres[relevant[n]], graph.window, landmarks, float(likelihoods[n])
                )
            )
    found.sort(key=lambda candidate: -candidate.likelihood)
    # With a uniform prior, and the others' mean likelihood for "not here", Bayes' rule is this.
    return [
        (candidate, candidate.likelihood / total if total else 1 / places)
        for candidate in found[:count]
    ]
