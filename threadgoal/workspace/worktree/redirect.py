"""Makes any Python import a worktree's code where it would import that of the user's checkout.

A command in a worktree finds a copy of this file as `sitecustomize`. It serves the Pythons that
have no stand-in, such as Conda's, so it has to run on old versions and import nothing of ours.
"""

import glob
import importlib
import os
import sys


def _redirect(checkout: str, worktree: str) -> None:
    def moved(path: str) -> str:
        inside = (path + "/").startswith(checkout + "/") and not path.startswith(worktree)
        installed = "/lib/python3" in path[len(checkout) :] or path == os.path.dirname(__file__)
        return worktree + path[len(checkout) :] if inside and not installed else path

    sys.path[:] = map(moved, sys.path)
    # Python passes over a folder that it cannot see, and a sandbox hides the checkout.
    for site in [path for path in sys.path if path.endswith("-packages")]:
        for pointer in glob.glob(glob.escape(site) + "/*.pth"):
            with open(pointer, errors="replace") as file:
                found = [moved(line.strip()) for line in file if line.startswith(checkout)]
            sys.path.extend(path for path in found if path not in sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # the finders of setuptools
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: moved(path) for package, path in mapping.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(moved, paths)
        elif name == "editables.redirector":  # the finder of Hatch and PDM
            mapping = vars(module.RedirectingFinder)["_redirections"]
            mapping.update({package: moved(path) for package, path in mapping.items()})


def _run_the_one_that_this_hides() -> None:
    sys.path.remove(os.path.dirname(__file__))
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    if "WORKTREE_REDIRECT" in os.environ:
        _redirect(*os.environ["WORKTREE_REDIRECT"].split("\n"))
    _run_the_one_that_this_hides()
