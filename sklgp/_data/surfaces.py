"""Distances and directions, on a plane or on the Earth. Azimuths are in degrees east of north."""

import numpy as np

from sklgp._core.typing import Floats

from .columns import to_unit_sphere

# The mean radius, as the International Union of Geodesy and Geophysics defines it.
EARTH_RADIUS_KM = 6371.0088


class Plane:
    """Places whose distances are Euclidean. North is the second column, or else the only one."""

    def points(self, places: Floats) -> Floats:
        """Return Cartesian points, in which a tree can search."""
        return places

    def chords(self, distances: Floats) -> Floats:
        """Return how far apart the points are, of places so far apart."""
        return distances

    def distances(self, chords: Floats) -> Floats:
        """Undo `chords`."""
        return chords

    def azimuths(self, first: Floats, second: Floats) -> Floats:
        """Return the direction from each of some points to its partner."""
        steps = second - first
        return np.degrees(np.arctan2(steps[:, :-1].sum(axis=1), steps[:, -1]))

    def moved(self, places: Floats, distances: Floats, azimuths: Floats) -> Floats:
        """Return where each place lies after its own journey."""
        angles = np.radians(azimuths)
        steps = np.column_stack([distances * np.sin(angles), distances * np.cos(angles)])
        return places + (steps if places.shape[1] == 2 else distances[:, None])


class Globe(Plane):
    """Longitudes and latitudes, whose distances are kilometres along great circles."""

    def points(self, places: Floats) -> Floats:
        return EARTH_RADIUS_KM * to_unit_sphere(*places.T)

    def chords(self, distances: Floats) -> Floats:
        diameter = 2 * EARTH_RADIUS_KM
        return diameter * np.sin(np.minimum(distances / diameter, np.pi / 2))

    def distances(self, chords: Floats) -> Floats:
        diameter = 2 * EARTH_RADIUS_KM
        return diameter * np.arcsin(np.minimum(chords / diameter, 1))

    def azimuths(self, first: Floats, second: Floats) -> Floats:
        # Taken midway, so that it is the same from either end.
        middle = first + second
        east = np.cross([0, 0, 1], middle)
        north = np.cross(middle, east)
        steps = second - first
        eastward = np.vecdot(steps, east) * np.linalg.norm(middle, axis=1)
        return np.degrees(np.arctan2(eastward, np.vecdot(steps, north)))

    def moved(self, places: Floats, distances: Floats, azimuths: Floats) -> Floats:
        longitude, latitude = np.radians(places.T)
        arcs = np.minimum(distances / EARTH_RADIUS_KM, np.pi)
        northward = np.sin(arcs) * np.cos(np.radians(azimuths))
        eastward = np.sin(arcs) * np.sin(np.radians(azimuths))
        height = np.sin(latitude) * np.cos(arcs) + np.cos(latitude) * northward
        outward = np.cos(latitude) * np.cos(arcs) - np.sin(latitude) * northward
        turn = np.arctan2(eastward, outward)
        rise = np.arctan2(height, np.hypot(eastward, outward))
        return np.degrees(np.column_stack([longitude + turn, rise]))


SURFACES = {"cartesian": Plane(), "lonlat": Globe()}
