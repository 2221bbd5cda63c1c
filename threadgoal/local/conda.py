"""Installing a program from conda-forge, once."""

import asyncio
import shutil
import tempfile
from pathlib import Path

from ..errors import GoalError


async def install(spec: str, prefix: Path) -> Path:
    """The folder with the package's programs."""
    done = prefix / "installed"
    if done.exists():
        return prefix / "bin"
    import rattler
    from filelock import AsyncFileLock

    prefix.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    async with AsyncFileLock(f"{prefix}.lock"):
        if not done.exists():
            await asyncio.to_thread(shutil.rmtree, prefix, ignore_errors=True)
            with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
                try:
                    records = await rattler.solve(
                        ["conda-forge"],
                        [spec],
                        gateway=rattler.Gateway(cache_dir=Path(cache)),
                        virtual_packages=rattler.VirtualPackage.detect(),
                    )
                    await rattler.install(
                        records, prefix, cache_dir=Path(cache), show_progress=False
                    )
                except Exception as error:
                    raise GoalError(f"Could not install {spec} from conda-forge: {error}") from None
            done.touch()
    return prefix / "bin"
