"""Where and when each recording was made, and which birds are expected there."""

from collections.abc import Mapping
from pathlib import Path

from birdnd.audio import metadata
from birdnd.audio.metadata import Origin, origins_of, parse_timezone
from birdnd.errors import InputError
from birdnd.formats.site_tables import Site, read_sites
from birdnd.inference.ranges import Expected, RangeFilter, range_filter
from birdnd.models.model_file import ModelInfo
from birdnd.models.published import PublishedInfo
from birdnd.results.store import ScoreStore
from birdnd.settings import PredictSettings
from birdnd.storage import content_hash, digest


class Locations:
    """What the `table` of sites leaves blank comes from the `predict.*` keys."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        base: Path,
        table: Path | None,
        info: ModelInfo,
        choices: PredictSettings,
    ) -> None:
        self._paths, self._choices = paths, choices
        self.origins: dict[str, Origin] = {}
        listed = read_sites(table) if table else None
        self.sites = list(dict.fromkeys(listed.by_path.values())) if listed else []
        self._site_of = listed.of_recordings(paths, base) if listed else {}
        has_ranges = isinstance(info, PublishedInfo) and info.published.has_ranges

        def ranges_at(site: Site | None) -> RangeFilter | None:
            if not (has_ranges and site and site.latitude is not None):
                return range_filter(info, choices)
            place = {"latitude": site.latitude, "longitude": site.longitude}
            return range_filter(info, choices.model_copy(update=place))

        self._ranges = {site: ranges_at(site) for site in set(map(self._site_of.get, paths))}
        self.ranges = list(filter(None, self._ranges.values()))
        unplaced = [site.name for site, own in self._ranges.items() if site and not own]
        if self.ranges and unplaced:
            raise InputError(
                f"{table} gives no latitude and longitude for {min(unplaced)}, so birds of the "
                "whole world would be reported there. Add them."
            )

    def settle(self, store: ScoreStore, stamps: Mapping[str, str]) -> None:
        """Reading a season's headers takes long, so the store keeps what they said last time."""
        zone, sites = parse_timezone(self._choices.timezone), self._site_of
        zones = {name: site.zone for name, site in sites.items() if site.zone}
        files = [
            (str(path), stamps[name], str(zones.get(name))) for name, path in self._paths.items()
        ]
        # A later birdnd may read them better.
        readers = sorted(map(content_hash, Path(metadata.__file__).parent.glob("*.py")))
        basis = digest([files, list(self._paths), str(zone), self._choices.time_from, readers])
        if not (origins := store.origins(basis)):
            origins = origins_of(self._paths, zone, self._choices.time_from, zones)
            store.set_origins(basis, origins)
        self.origins = origins | {
            name: origins[name]._replace(site=sites[name].name) for name in sites
        }

    def expected(self, name: str) -> Expected | None:
        ranges = self._ranges[self._site_of.get(name)]
        return ranges.on(self.origins[name].start) if ranges else None
