"""The division of the household sounds into a half for fitting and a half for reporting."""

from pathlib import Path


def split_sounds(data_directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the first and the second half of each category, in which clips of one source are adjacent."""
    fitting_paths, reporting_paths = [], []
    for category in sorted(data_directory.glob("sounds/*/")):
        paths = sorted(category.glob("*.flac"))
        fitting_paths += paths[: len(paths) // 2]
        reporting_paths += paths[len(paths) // 2 :]
    return fitting_paths, reporting_paths


def link_fitting_data(data_directory: Path, output_directory: Path) -> None:
    """Mirror `data_directory` with symbolic links, without the sounds that are reserved for reporting."""
    directories = [data_directory / name for name in ("commands", "speakers", "rooms", "noise")]
    for path in [*directories, *split_sounds(data_directory)[0]]:
        link = output_directory / path.relative_to(data_directory)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(path.resolve())
