"""A script: `download.py PREFIX PACKAGE VERSION [COMPANION...]`. It prints only why it failed."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

CHANNELS = ["conda-forge"]


async def install(prefix: Path, package: str, version: str, *companions: str) -> str | None:
    """Returns what stands in the way, if anything."""
    gateway = rattler.Gateway(cache_dir=prefix.parent / "repodata")
    spec = f"{package} {version}.*" if version else package
    found = await gateway.query(CHANNELS, [rattler.Subdir.current()], [package], recursive=False)
    records = [record for source in found for record in source]
    if not any(rattler.MatchSpec(spec).matches(record) for record in records):
        versions = dict.fromkeys(map(str, sorted(record.version for record in records)))
        return (
            f"conda-forge has no {package} {version} for {rattler.Subdir.current()}; "
            f"it has {', '.join(versions) or 'none'}"
        )
    print(f"Fetching {package} {version} into {prefix}, once", file=sys.stderr)
    solution = await rattler.solve(
        CHANNELS,
        [spec, *companions],
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(solution, prefix, cache_dir=prefix.parent / "packages")
    return None


def main(prefix: str, package: str, *rest: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        problem = asyncio.run(install(Path(prefix), package, *rest))
    except Exception as error:  # rattler's exceptions have no common base
        problem = (
            f"cannot fetch {package} from conda-forge ({' '.join(str(error).split())}); "
            "check the network, or name a folder of binaries in SLICEKIT_BINARIES"
        )
    print(problem or "", flush=True)
    os._exit(1 if problem else 0)  # rattler's threads can crash an interpreter that shuts down


if __name__ == "__main__":
    main(*sys.argv[1:])
