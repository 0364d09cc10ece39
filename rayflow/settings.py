"""The commands' options, with their limits. The command line is built from these classes."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from rayflow.errors import InputError
from rayflow.geometry.scale import CAMERA_HEIGHT_M

MOST_VIEWPOINTS = 20_000_000
TILE_SIZE = 1024
CVACT_TILE_M = 73.0  # 600 pixels of a web map at zoom 20, in Canberra


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _as_pair(value: Any) -> Any:
    if isinstance(value, str) and value.count(",") != 1:
        raise ValueError("it must be LAT,LON, such as 50.036,15.773")
    return value.split(",") if isinstance(value, str) else value


def _as_width(value: Any) -> Any:
    return {"512": 512, "512x256": 512, "1024": 1024, "1024x512": 1024}.get(str(value), value)


def _as_list(value: Any) -> Any:
    return value.lower().replace(" ", "").split(",") if isinstance(value, str) else value


Path = Annotated[str, BeforeValidator(_as_text), Field(min_length=1)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]
LatLon = Annotated[tuple[Latitude, Longitude], BeforeValidator(_as_pair)]


def _option(default: Any, metavar: str | None, description: str, **limits: Any) -> Any:
    return Field(default, title=metavar, description=description, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first["msg"].removeprefix("Value error, ").replace("Input", "it")
            if first["type"] == "extra_forbidden":
                cause = "there is no such option"
            option = "".join(f"--{str(name).replace('_', '-')}: " for name in first["loc"][:1])
            raise InputError(f"{option}{cause}.") from None


class SourceSettings(Settings):
    dsm: Path | None = _option(None, "RASTER", "Heights above the ground or above sea level.")
    dsm_unit: Literal["m", "dm", "cm", "ft"] | None = _option(
        None, "m|dm|cm|ft", "The unit of --dsm, if the file does not say and it is not metres."
    )
    dsm_kind: Literal["height", "elevation"] | None = _option(
        None, "height|elevation", "What --dsm holds. Default: told from its values."
    )
    roads: Path | None = _option(None, "VECTOR", "Road centre lines.")
    buildings: Path | None = _option(
        None, "VECTOR", "Footprints, with a height or levels if known."
    )
    crs: str | None = _option(None, "CRS", "The CRS of files that have none, such as EPSG:32633.")
    center: LatLon | None = _option(
        None, "LAT,LON", "The centre of a north-up picture that has no position."
    )
    gsd: float | None = _option(None, "METRES", "That picture's metres per pixel.", gt=0)

    @model_validator(mode="after")
    def _placed_fully(self) -> Self:
        if (self.center is None) != (self.gsd is None):
            raise ValueError("--center and --gsd go together")
        return self

    @property
    def placement(self) -> tuple[float, float, float] | None:
        return (*self.center, self.gsd) if self.center and self.gsd else None


class OutputSettings(Settings):
    overwrite: bool = _option(False, None, "Replace what rayflow wrote there before.")
    quiet: bool = _option(False, None, "Show no progress bar.")


class ClusterSettings(OutputSettings):
    address: str | None = _option(
        None, "ADDRESS", "A Ray cluster to run on. Default: RAY_ADDRESS, or a private Ray."
    )


class PoolSettings(ClusterSettings):
    actors: int | None = _option(
        None, "N", "Parallel workers. Default: one per GPU, or per core.", ge=1
    )


class JobSettings(PoolSettings):
    tile_size: int | None = _option(
        None,
        "PIXELS",
        f"A tile's side, at 0.5 m per pixel. Default: {TILE_SIZE}, or less for scattered points.",
        ge=64,
        le=2048,
    )


class DeviceSettings(Settings):
    device: Literal["auto", "cpu", "gpu"] = _option(
        "auto", "auto|cpu|gpu", "`auto` takes GPUs if the cluster has any, or can start any."
    )


class IngestSettings(JobSettings, SourceSettings):
    pass


class ModelSettings(SourceSettings):
    model: Path = _option("default", "NAME_OR_PATH", "`default`, or the folder of a trained model.")


class PanoramaSettings(ModelSettings):
    seed: int = _option(0, "N", "Another seed gives another look to the same geometry.", ge=0)
    camera_height: float = _option(
        CAMERA_HEIGHT_M, "METRES", "The camera's height above the ground.", ge=0.2, le=100
    )
    size: Annotated[Literal[512, 1024], BeforeValidator(_as_width)] = _option(
        512, "512|1024", "A panorama's width. It is half as high."
    )
    full_precision: bool = _option(False, None, "Use float32, even where 16 bits would be faster.")


class ViewpointSettings(Settings):
    at: Path | None = _option(
        None, "POINTS", "Viewpoints: a table with lat and lon, or a vector file."
    )
    spacing: float = _option(
        10.0, "METRES", "The distance between automatic viewpoints.", ge=1, le=10_000
    )


class GenerateSettings(JobSettings, DeviceSettings, PanoramaSettings, ViewpointSettings):
    batch_size: int | None = _option(
        None, "N", "Panoramas per batch. Default: 1 to 4 on a CPU, 32 on a GPU.", ge=1, le=256
    )


class BenchmarkSettings(SourceSettings):
    spacing: float = ViewpointSettings.model_fields["spacing"]  # type: ignore[assignment]
    recipe_panoramas: int = _option(
        20, "N", "How many panoramas to time the paper recipe on.", ge=1
    )
    full_precision: bool = PanoramaSettings.model_fields["full_precision"]  # type: ignore[assignment]
    paper_preset: bool = _option(False, None, "Also time the paper's networks on the tuned path.")
    commands: bool = _option(
        False, None, "Time every command instead, through the CLI, Python and a Ray job."
    )
    address: str | None = _option(None, "URL", "With --commands: a cluster for the Ray jobs.")


class LocateSettings(ModelSettings):
    method: Literal["pose", "graph"] = _option(
        "pose", "pose|graph", "`graph` is Bonaventura et al. as published."
    )
    near: LatLon | None = _option(None, "LAT,LON", "Search only around here.")
    radius: float | None = _option(
        None, "METRES", "How far around --near, or around a table's lat and lon.", ge=1, le=1e6
    )
    segmenter: Path = _option(
        "default", "NAME_OR_PATH", "A Hugging Face segmentation model or folder, for the photos."
    )
    camera_height: float | None = _option(
        None, "METRES", "Default: 2.5 for panoramas, 1.6 for other photos.", ge=0.2, le=100
    )
    fov: float | None = _option(
        None,
        "DEGREES",
        "The photos' horizontal field of view. Default: from each photo.",
        ge=5,
        le=360,
    )
    full_precision: bool = PanoramaSettings.model_fields["full_precision"]  # type: ignore[assignment]
    top: int = _option(5, "K", "How many places to report, the answer included.", ge=1, le=50)
    window: float | None = _option(
        None, "PIXELS", "Graph method: a fixed aerial window. Default: variable.", ge=2, le=1024
    )
    without: (
        Annotated[
            tuple[Literal["building", "sidewalk", "road", "tree"], ...], BeforeValidator(_as_list)
        ]
        | None
    ) = _option(None, "CLASS,...", "Graph method: classes to leave out.", max_length=3)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.near and not self.radius:
            raise ValueError("--near needs --radius")
        if self.method != "graph" and (self.window or self.without):
            raise ValueError("--window and --without belong to --method graph")
        return self


class LocalizeSettings(JobSettings, LocateSettings):
    pass


class PairsSettings(PoolSettings, ModelSettings):
    test_share: float = _option(
        0.2, "SHARE", "The share of places kept for `evaluate`, unless the set says.", ge=0, le=1
    )
    sky_overlap: float = _option(
        0.9, "SHARE", "The least that the photo's sky and the heights' must overlap.", ge=0, le=1
    )
    gps_error: float = _option(
        10.0, "METRES", "How far the localizer may move a panorama. 0 trusts the GPS.", ge=0, le=40
    )
    below_horizon: float | None = _option(
        None,
        "DEGREES",
        "Ignore what lies lower, such as the camera's car. Default: 20 for `city`, otherwise 90.",
        ge=0,
        le=90,
    )
    tile_width: float = _option(
        CVACT_TILE_M, "METRES", "The width of a `cvact` aerial picture.", ge=20, le=400
    )


class TrainSettings(ClusterSettings, DeviceSettings):
    config: Path = _option(
        "default", "FILE_OR_NAME", "A YAML, JSON or TOML file, or a name such as `paper`."
    )
    workers: int = _option(1, "N", "Workers that train together, one for each GPU.", ge=1, le=1024)
    steps: int | None = _option(None, "N", "At most this many steps in each stage.", ge=1)


class EvaluateSettings(PoolSettings):
    model: Path = ModelSettings.model_fields["model"]  # type: ignore[assignment]
    split: Literal["test", "all"] = _option("test", "test|all", "Which pairs to score.")
    lpips: Annotated[
        tuple[Literal["alex", "squeeze", "vgg", "none"], ...], BeforeValidator(_as_list)
    ] = _option("alex,squeeze,vgg", "NET,...", "LPIPS backbones, or `none`.", validate_default=True)


class ExportSettings(OutputSettings):
    crop_heading: float | None = _option(
        None, "DEGREES", "Also write a perspective crop of each panorama, facing this way."
    )
    crop_fov: float = _option(
        90.0, "DEGREES", "The horizontal field of view of crops and of the video.", ge=10, le=150
    )
    route: str | None = _option(
        None, "STOP;STOP...", "Also write a video along the streets. A stop is an id or LAT,LON."
    )


class ViewSettings(Settings):
    port: int = _option(0, "N", "Default: any free one.", ge=0, le=65535)
    no_browser: bool = _option(False, None, "Only print the address.")


class SubmitSettings(Settings):
    address: str | None = _option(
        None, "URL", "The cluster's dashboard, such as http://127.0.0.1:8265. Default: RAY_ADDRESS."
    )


# The commands that run as Ray jobs, and the options that name files.
JOBS: dict[str, type[Settings]] = {
    "ingest": IngestSettings,
    "generate": GenerateSettings,
    "localize": LocalizeSettings,
    "pairs": PairsSettings,
    "train": TrainSettings,
    "evaluate": EvaluateSettings,
    "export": ExportSettings,
}
PATH_OPTIONS = {"dsm", "roads", "buildings", "at", "model", "segmenter", "config"}
